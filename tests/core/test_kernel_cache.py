"""Compiled kernels on disk."""

import pytest

from retape._devices import cache

SCRIPT = """
    import retape
    x = retape.ones(2, 3, device={device!r}, requires_grad=True)
    (x @ x.t()).sum().backward()
    print(x.grad.tolist())
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("RETAPE_CACHE_DIR", str(tmp_path / "kernels"))
    return tmp_path / "kernels"


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.full)])
def test_a_second_run_compiles_nothing_but_a_truncated_entry(python, folder, device):
    def compiles():
        finished = python("-c", SCRIPT.format(device=device), RETAPE_DEBUG="1")
        assert finished.stdout == f"{[[4.0] * 3] * 2}\n"
        return finished.stderr.count("compiled")

    assert compiles() == len(list(folder.iterdir())) > 0
    assert compiles() == 0
    smallest = min(folder.iterdir(), key=lambda path: path.stat().st_size)
    smallest.write_bytes(smallest.read_bytes()[:-10])
    assert compiles() == 1


@pytest.mark.parametrize("damage", [lambda b: b"", lambda b: b[:20], lambda b: b[:-1] + b"!"])
def test_a_damaged_entry_is_built_again_and_repaired(folder, damage):
    assert cache.cached("kernel", 1, lambda: b"first") == b"first"
    (entry,) = folder.iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert cache.cached("kernel", 1, lambda: b"second") == b"second"
    assert cache.cached("kernel", 1, lambda: b"third") == b"second"
    assert cache.cached("kernel", 1.0, lambda: b"other key") == b"other key"


def test_a_cache_that_cannot_be_written_only_warns(folder):
    folder.write_text("a file in the way")
    with pytest.warns(UserWarning, match="set RETAPE_CACHE_DIR"):
        assert cache.cached("kernel", 1, lambda: b"code") == b"code"


def test_a_fingerprint_covers_closures_globals_and_callees():
    def fingerprint(factor=2, offset=1, helper="x + OFFSET"):
        names = {"OFFSET": offset}
        exec(f"def helper(x): return {helper}", names)
        return cache.fingerprint(eval("lambda factor: lambda x: helper(x) * factor", names)(factor))

    changed = [{}, {"factor": 2.0}, {"offset": 3}, {"helper": "x - OFFSET"}]
    assert len({fingerprint(**change) for change in changed}) == len(changed)
    assert fingerprint() == fingerprint()
