"""The code in docs/gradients.md runs as it is."""

import re
from pathlib import Path


def test_the_page_runs(capsys):
    page = (Path(__file__).parents[2] / "docs/gradients.md").read_text()
    exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), {"__name__": "page"})
    assert capsys.readouterr().out.startswith("Function 'SqrtBackward0' returned nan values")
