# Written by tools/stubs.py; do not edit.
# mypy: disable-error-code="misc, override, overload-overlap"

from retape_composites.scaling import GradScaler as _scaling_GradScaler

GradScaler = _scaling_GradScaler
