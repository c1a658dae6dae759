"""Compiled kernels on disk."""

import errno
import os
import stat
import sys
import types
from concurrent.futures import ThreadPoolExecutor

import pytest

from retape._runtime import cache
from retape._runtime.cpu import target
from retape._runtime.fingerprints import fingerprint

SCRIPT = """
    import retape
    x = retape.ones(2, 3, device={device!r}, requires_grad=True)
    (x @ x.t()).sum().backward()
    print(x.grad.tolist())
"""
PRINTED = f"{[[4.0] * 3] * 2}\n"
KIB = 1 << 10


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("RETAPE_CACHE_DIR", str(tmp_path / "kernels"))
    return tmp_path / "kernels"


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.full)])
def test_a_second_run_compiles_nothing_but_a_truncated_entry(python, folder, device):
    def compiles():
        finished = python("-c", SCRIPT.format(device=device), RETAPE_DEBUG="1")
        assert finished.stdout == PRINTED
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


def test_an_entry_under_another_name_is_not_believed(folder):
    for key in (1, 2):
        cache.cached("kernel", key, lambda: b"first")
    one, other = folder.iterdir()
    contents = one.read_bytes(), other.read_bytes()
    other.write_bytes(contents[0])
    one.write_bytes(contents[1])
    assert [cache.cached("kernel", key, lambda: b"second") for key in (1, 2)] == [b"second"] * 2


# Stale entries


def fingerprint_of(kernel, **values):
    """Of `kernel`, where `values` change what it can name."""
    values = {"factor": 2, "offset": 1, "sign": "+", "mode": 1, "fields": "x y", "size": 8} | values
    package, inner = types.ModuleType("package"), types.ModuleType("package.inner")
    package.inner, inner.package, inner.SIZE = inner, package, values["size"]
    names = {"__name__": "kernels", "package": package, "OFFSET": values["offset"]}
    source = """
import collections, enum
def helper(x): return x {sign} OFFSET
class Mode(enum.IntEnum): FAST = {mode}
Point = collections.namedtuple("Point", "{fields}")
"""
    exec(source.format(**values), names)
    return fingerprint(eval(f"lambda factor: lambda x: {kernel}", names)(values["factor"]))


@pytest.mark.parametrize(
    ("kernel", "change"),
    [
        ("x * factor", {"factor": 2.0}),
        ("helper(x)", {"offset": 3}),
        ("helper(x)", {"sign": "-"}),
        ("x * Mode.FAST", {"mode": 2}),
        ("Point(x, 0).x", {"fields": "y x"}),
        ("x * package.inner.package.inner.SIZE", {"size": 4}),
    ],
)
def test_a_fingerprint_covers_all_that_a_kernel_names(kernel, change):
    assert fingerprint_of(kernel) == fingerprint_of(kernel) != fingerprint_of(kernel, **change)
    assert fingerprint_of("x") == fingerprint_of("x", **change) != fingerprint_of("x + 1")


@pytest.mark.parametrize("edited", ["_runtime/plan.py", "_runtime/cpu/a.py", "_codegen/loops.py"])
def test_an_upgrade_of_retape_builds_again(folder, tmp_path, monkeypatch, edited):
    (tmp_path / edited).parent.mkdir(parents=True)
    monkeypatch.setattr(cache, "__file__", str(tmp_path / "_runtime" / "cache.py"))
    monkeypatch.setattr(cache, "_own_source", cache._own_source.__wrapped__)
    for source, built, found in ("a", b"1", b"1"), ("a", b"2", b"1"), ("b", b"3", b"3"):
        (tmp_path / edited).write_text(source)
        assert cache.cached("kernel", 1, built.__bytes__, backend="cpu") == found


@pytest.mark.parametrize(
    ("home", "name", "value"),
    [
        (target, "NAME", "another"),
        (target, "FEATURES", "+another"),
        (target, "VECTOR_BYTES", 8),
        (sys.modules["llvmlite"], "__version__", "99"),
    ],
)
def test_code_for_another_cpu_or_compiler_is_never_loaded(folder, monkeypatch, home, name, value):
    loaded = []
    monkeypatch.setattr(target, "_install", lambda symbol, code: loaded.append(code))

    def start_a_process(code):
        monkeypatch.setattr(target, "_addresses", {})
        monkeypatch.setattr(target, "_object_code", lambda *_: code)
        target.load("kernel", 1, list)

    with monkeypatch.context() as elsewhere:
        elsewhere.setattr(home, name, value)
        start_a_process(b"theirs")
    start_a_process(b"ours")
    start_a_process(b"ours again")
    assert loaded == [b"theirs", b"ours", b"ours"]


@pytest.mark.full
def test_an_edited_kernel_is_compiled_again(python, tmp_path):
    script = """
        import factors, retape
        from retape.plugin import cpu, op
        @cpu.kernel
        def answer(start, stop, out):
            out[0] = factors.FACTOR
        answering = op()(lambda x: x.like())
        answering.planner()(lambda plan, x, out: plan.launch(answer, out, count=1))
        print(answering(retape.tensor([0])).item())
    """
    for factor in (2, 30, 2):
        (tmp_path / "factors.py").write_text(f"FACTOR = {factor}")
        assert int(python("-c", script).stdout) == factor


# Folders that cannot be written


def test_a_cache_that_cannot_be_made_only_warns(folder):
    folder.write_text("a file in the way")
    with pytest.warns(UserWarning, match="set RETAPE_CACHE_DIR") as warned:
        for key in (1, 2):
            assert cache.cached("kernel", key, lambda: b"code") == b"code"
    assert len(warned) == 1


def test_a_read_only_cache_still_serves(folder, monkeypatch):
    def refuse(*_):  # permissions would not stop root
        raise OSError(errno.EROFS, os.strerror(errno.EROFS))

    cache.cached("kernel", 1, lambda: b"first")
    monkeypatch.setattr(os, "utime", refuse)
    monkeypatch.setattr(cache.tempfile, "mkstemp", refuse)
    assert cache.cached("kernel", 1, lambda: b"second") == b"first"
    with pytest.warns(UserWarning, match="Read-only file system"):
        assert cache.cached("kernel", 2, lambda: b"new") == b"new"


def test_a_write_that_runs_out_of_room_leaves_nothing_behind(python, folder):
    script = """
        import resource
        from retape._runtime import cache
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
        print(len(cache.cached("kernel", 1, lambda: bytes(100_000))))
    """
    finished = python("-B", "-c", script)
    assert int(finished.stdout) == 100_000 and "cannot be written" in finished.stderr
    assert not list(folder.iterdir())


# Privacy


def test_only_the_user_can_read_or_write_whatever_the_umask(folder):
    before = os.umask(0)
    try:
        cache.cached("kernel", 1, lambda: b"code")
    finally:
        os.umask(before)
    modes = [stat.S_IMODE(path.stat().st_mode) for path in (folder, *folder.iterdir())]
    assert modes == [0o700, 0o600]


@pytest.mark.parametrize(("mode", "user"), [(0o770, 0), (0o1707, 0), (0o700, 1)])
def test_a_folder_that_others_can_write_is_not_read_or_written(folder, monkeypatch, mode, user):
    cache.cached("kernel", 1, lambda: b"planted")
    (entry,) = folder.iterdir()
    folder.chmod(mode)
    monkeypatch.setattr(os, "geteuid", lambda: folder.stat().st_uid + user)
    with pytest.warns(UserWarning, match="another user could put code there.*chmod 700"):
        assert cache.cached("kernel", 1, lambda: b"own") == b"own"
    assert list(folder.iterdir()) == [entry] and entry.read_bytes().endswith(b"planted")


def test_an_entry_that_others_can_write_is_replaced(folder):
    cache.cached("kernel", 1, lambda: b"planted")
    (entry,) = folder.iterdir()
    entry.chmod(0o666)
    assert cache.cached("kernel", 1, lambda: b"own") == b"own"
    assert cache.cached("kernel", 1, lambda: b"later") == b"own"


# Size


def size_of(folder):
    return sum(path.stat().st_size for path in folder.iterdir())


def test_the_entries_used_longest_ago_make_way(folder, monkeypatch):
    def is_built(key):
        built = []
        cache.cached("kernel", key, lambda: built.append(key) or bytes(20 * KIB))
        for path in folder.iterdir():  # a second passes
            os.utime(path, (0, path.stat().st_mtime - 1))
        return bool(built)

    monkeypatch.setenv("RETAPE_CACHE_MB", "1")
    is_built("favourite")
    for key in range(100):
        assert is_built(key) and not is_built("favourite")
        assert size_of(folder) <= 1024 * KIB
    assert size_of(folder) > 900 * KIB
    assert not is_built(70) and is_built(0)


def test_eviction_takes_abandoned_drafts_but_not_the_users_files(folder, monkeypatch):
    cache.cached("kernel", 1, lambda: b"code")
    (entry,) = folder.iterdir()
    for name in (f"{entry.name}k1ll_ed.draft", "notes.kernel"):
        (folder / name).write_text("text")
    monkeypatch.setenv("RETAPE_CACHE_MB", "0")
    monkeypatch.setattr(cache, "_allowances", {})
    assert cache.cached("kernel", 2, lambda: b"code") == b"code"
    assert [path.name for path in folder.iterdir()] == ["notes.kernel"]


def test_a_bad_limit_is_explained(folder, monkeypatch):
    monkeypatch.setenv("RETAPE_CACHE_MB", "2G")
    with pytest.raises(ValueError, match="RETAPE_CACHE_MB='2G' is not a size"):
        cache.cached("kernel", 1, lambda: b"code")


# Several processes


def test_processes_write_read_and_evict_at_once(python, folder):
    script = """
        import os, random
        from retape._runtime import cache
        for child in range(4):
            if not os.fork():
                for key in random.Random(child).choices(range(40), k=200):
                    code = bytes([key]) * 50_000
                    assert cache.cached("kernel", key, lambda: code) == code
                os._exit(0)
        print([os.wait()[1] for _ in range(4)])
    """
    finished = python("-c", script, RETAPE_CACHE_MB="1")
    assert (finished.stdout, finished.stderr) == ("[0, 0, 0, 0]\n", "")
    assert {path.suffix for path in folder.iterdir()} == {".kernel"}
    assert size_of(folder) <= (1 + 4 / 16) * 1024 * KIB


@pytest.mark.full
def test_processes_and_other_cpus_fill_one_cache_at_once(python, folder):
    def run(cpu):
        script = "import retape; print(retape.ones(3).exp().log().sum().round().item())"
        return python("-c", script, RETAPE_DEBUG="1", NUMBA_CPU_NAME=cpu)

    with ThreadPoolExecutor(3) as pool:
        assert [finished.stdout for finished in pool.map(run, ["", "", "generic"])] == ["3.0\n"] * 3
    assert [(x.stdout, x.stderr) for x in map(run, ["", "generic"])] == [("3.0\n", "")] * 2
