"""`import torchvision`, in a script that `python -m retape run` has started."""

from retape._cli.aliases import replace

replace(__name__)
