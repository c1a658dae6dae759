# Written by tools/stubs.py; do not edit.
# mypy: disable-error-code="misc, override, overload-overlap"

from retape._exported import optim_swa_utils as _optim_swa_utils

swa_utils = _optim_swa_utils
