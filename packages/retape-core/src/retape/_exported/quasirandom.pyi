# Written by tools/stubs.py; do not edit.
# mypy: disable-error-code="misc, override, overload-overlap"

from retape_random.quasirandom import SobolEngine as _quasirandom_SobolEngine

SobolEngine = _quasirandom_SobolEngine
