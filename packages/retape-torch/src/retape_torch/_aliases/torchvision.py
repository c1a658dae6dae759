"""`import torchvision`, in a script that `python -m retape run` has started."""

from retape_torch import _absent, _aliases, _torchvision

if _torchvision.installed():
    _torchvision.become_package(globals())
    _absent.add_names(__name__, globals())
else:
    _aliases.replace(__name__)
