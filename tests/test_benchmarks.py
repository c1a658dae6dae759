"""The comparison with PyTorch runs, and refuses to time a wrong answer."""

import re

import pytest

from benchmarks.report import check_losses


def test_the_report_prints_the_chosen_row(python):
    arguments = ["-m", "benchmarks.report", "add", "--mode=eager", "--rounds=1", "--seconds=0.01"]
    rows = re.findall(r"^\| (\w+) \| eager \| .+s \| .+s \| \d", python(*arguments).stdout, re.M)
    assert rows == ["add"]


@pytest.mark.parametrize("losses", [[7.1, 6.1, 5.1], [7.0, 7.0, 7.0], [7.0, 6.0, float("nan")]])
def test_losses_that_stray_are_refused(losses):
    check_losses("task", [7.001, 6.002, 5.01], [7.0, 6.0, 5.0])
    with pytest.raises(SystemExit, match="do not follow PyTorch's"):
        check_losses("task", losses, [7.0, 6.0, 5.0])
