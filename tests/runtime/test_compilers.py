"""Forked helpers that compile into the cache."""

import functools
import os
import time

import pytest

from retape._runtime import cache, compilers


@pytest.fixture
def job(monkeypatch, tmp_path):
    """A function that gives the process in which a named entry was built."""
    monkeypatch.setenv("RETAPE_CACHE_DIR", str(tmp_path / "cache"))
    return lambda name: int(cache.cached("a test", name, lambda: b"%d" % os.getpid()))


def test_helpers_build_what_the_cache_lacks(job):
    with compilers.helping_with([functools.partial(job, n) for n in range(7)], 3):
        while len(list(cache.directory().glob("*.kernel"))) < 7:
            time.sleep(0.01)
    first, *others = map(job, range(7))
    assert first == os.getpid() and len(set(others) - {first}) == 2


def test_a_warm_cache_forks_nothing(job, monkeypatch):
    jobs = [functools.partial(job, n) for n in range(7)]
    assert {x() for x in jobs} == {os.getpid()}
    monkeypatch.delattr(os, "fork")
    with compilers.helping_with(jobs, 3):
        pass


def test_a_helper_that_hangs_ends_with_the_block(job):
    jobs = [lambda: job(0), *[lambda: time.sleep(1000)] * 2, lambda: job("last")]
    with pytest.raises(KeyError), compilers.helping_with(jobs, 2):
        while len(list(cache.directory().glob("*.kernel"))) < 2:
            time.sleep(0.01)
        raise KeyError
    with pytest.raises(ProcessLookupError):
        os.kill(job("last"), 0)
