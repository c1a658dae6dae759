"""The conformance kit: from a plugin's samples alone, checks its values, gradients and devices.

@pytest.mark.parametrize("case", retape_testing.suite("my_plugin"), ids=str)
def test_conformance(case):
    case.run()
"""

from retape_testing._cases import Case, cases, suite
from retape_testing._checks import Skipped

__all__ = ["Case", "Skipped", "cases", "suite"]
