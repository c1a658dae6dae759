"""`import torch`, in a script that `python -m retape run` has started."""

from retape_torch._aliases import become_torch

become_torch(globals())
