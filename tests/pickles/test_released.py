"""What a release pickled still opens, and does what it did there."""

import gzip
import os
import pickle
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).parent
RELEASES = sorted(HERE.glob("release-*.pickle.gz"))


@pytest.fixture(params=RELEASES, ids=lambda path: path.name)
def opening(request, python):
    """Runs a script on what is `stored`, in a process that has not imported retape."""

    def run(script):
        start = f"""
        import gzip, pickle, sys
        sys.path.insert(0, {os.fspath(HERE)!r})
        stored = pickle.load(gzip.open({os.fspath(request.param)!r}))
        assert "retape" not in sys.modules
        """
        python("-c", start + script)

    return run


def test_each_thing_does_what_it_did(opening):
    opening("""
        opened = {name: pickle.loads(pickled) for name, (pickled, _) in stored["things"].items()}
        import things

        uses = {name: use for name, _, use in things.things()}
        results = [(x, uses[x](opened[x]), stored["things"][x][1]) for x in opened]
        wrong = [result for result in results if not things.agree(*result[1:])]
        assert not wrong, wrong
    """)


@pytest.mark.parametrize("name", ["tensors", "dtypes", "size", "compiled module"])
def test_a_pickle_can_be_what_imports_retape(opening, name):
    opening(f"pickle.loads(stored['things'][{name!r}][0])")


@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)
def test_each_public_function_and_class_is_found(release):
    lost = []
    for pickled in pickle.loads(gzip.decompress(release.read_bytes()))["names"]:
        try:
            pickle.loads(pickled)
        except (ImportError, AttributeError) as error:
            lost.append(str(error))
    assert not sorted(set(lost))

    # A module that is imported again under its old name would have classes of its own.
    old = "retape._devices", "retape._functions", "retape._graph"
    assert not [x for x in sys.modules if x.startswith(old) and sys.modules[x].__name__ == x]
