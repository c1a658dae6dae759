"""A failed save loses nothing, and a failed load says why."""

import argparse
import errno
import gzip
import io
import json
import os
import pickle
import signal
import struct

import numpy as np
import pytest
import safetensors.numpy

import retape
from tests.checkpoints.states import exactly

LOOP = []
LOOP.append(LOOP)


@pytest.fixture
def path(tmp_path):
    (folder := tmp_path / "runs").mkdir()
    retape.save({"old": retape.tensor([1.0, 2.0])}, folder / "last.pt")
    return folder / "last.pt"


@pytest.mark.parametrize(
    ("value", "error", "message"),
    [
        (argparse.Namespace(lr=1), TypeError, r"obj\['a'\]\[0\] is of type Namespace.*vars\(\)"),
        (retape.nn.ReLU(), TypeError, r"save its \.state_dict\(\)"),
        (retape.Generator(), TypeError, r"save its \.get_state\(\)"),
        (np.array(["cat"]), TypeError, r"save its \.tolist\(\)"),
        (lambda: 0, TypeError, "leave it out"),
        (LOOP, ValueError, "contains itself"),
        pytest.param([b"x" * 10**6] * 76, ValueError, "room for 100", marks=pytest.mark.full),
    ],
)
def test_what_cannot_be_saved_is_refused_before_anything_is_written(path, value, error, message):
    before, stream = path.read_bytes(), io.BytesIO()
    for file in path, stream:
        with pytest.raises(error, match=message):
            retape.save({"x": retape.tensor(1), "a": [value]}, file)
    assert path.read_bytes() == before and not stream.tell() and [*path.parent.iterdir()] == [path]


OUTGROW = """
    import resource, signal, sys, numpy, retape
    state = numpy.zeros(100_000)
    signal.signal(signal.SIGXFSZ, signal.{})
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))
    retape.save(state, sys.argv[1])
"""


def test_a_write_that_runs_out_of_room_leaves_the_old_file(python, path):
    said = python("-c", OUTGROW.format("SIG_IGN"), str(path), status=1).stderr
    assert f"OSError: [Errno {errno.EFBIG}] save: cannot write {str(path)!r}" in said
    assert retape.load(path)["old"].tolist() == [1, 2] and [*path.parent.iterdir()] == [path]


def test_a_kill_while_writing_leaves_the_old_file_and_its_draft_is_swept_up(python, path):
    python("-c", OUTGROW.format("SIG_DFL"), str(path), status=-signal.SIGXFSZ)
    assert retape.load(path)["old"].tolist() == [1, 2]
    retape.save(1, path)
    (draft,) = set(path.parent.iterdir()) - {path}  # it might still be in use
    for part in *draft.iterdir(), draft:
        os.utime(part, (0, 0))
    retape.save(2, path)
    assert [*path.parent.iterdir()] == [path] and retape.load(path) == 2


@pytest.mark.parametrize("error", [OSError(errno.ENOSPC, "No space left"), KeyboardInterrupt()])
def test_a_failure_while_flushing_leaves_the_old_file(path, monkeypatch, error):
    def fail(descriptor):
        raise error

    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(type(error)):
        retape.save("new", path)
    assert retape.load(path)["old"].tolist() == [1, 2] and [*path.parent.iterdir()] == [path]


def test_links_permissions_and_pipes_stay_what_they_are(path):
    (plain := path.with_name("plain")).touch()
    assert path.stat().st_mode == plain.stat().st_mode
    path.chmod(0o640)
    (link := path.with_name("latest")).symlink_to(path.name)
    retape.save("new", link)
    assert link.is_symlink() and retape.load(path) == "new" and path.stat().st_mode & 0o777 == 0o640
    os.mkfifo(pipe := path.with_name("pipe"))
    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as end:
        retape.save("piped", pipe)
        assert retape.load(end) == "piped" and pipe.is_fifo()


def access(path):
    status = path.stat()
    return status.st_uid, status.st_gid, status.st_mode & 0o777


AS_ROOT = pytest.mark.skipif(os.getuid() != 0, reason="only root can give files away")


@AS_ROOT
def test_the_file_behind_a_link_keeps_its_owner_and_is_newer(path):
    os.chown(path, 1234, 2345)
    path.chmod(0o660)
    os.utime(path, (0, 0))
    (link := path.with_name("latest")).symlink_to(path)
    retape.save("new", link)
    assert access(path) == (1234, 2345, 0o660) and path.stat().st_mtime > 0


@AS_ROOT
@pytest.mark.parametrize("member", [True, False])
def test_a_user_who_may_not_chown_saves_and_is_told(path, monkeypatch, member):
    def restricted(file, owner, group, chown=os.chown):
        if owner != -1 or not member:
            raise PermissionError(errno.EPERM, "Operation not permitted")
        chown(file, owner, group)

    os.chown(path, 1234, 2345)
    path.chmod(0o664)
    monkeypatch.setattr(os, "chown", restricted)
    with pytest.warns(UserWarning, match="from user and group 1234:2345 to 0:") as caught:
        retape.save("new", path)
    assert retape.load(path) == "new" and caught[0].filename == __file__
    assert access(path) == ((0, 2345, 0o664) if member else (0, os.getgid(), 0o644))


def test_an_access_control_list_is_kept(path):
    # The owner and user 1234 may write, and the file's group may not even read.
    rules = (1, 6, -1), (2, 6, 1234), (4, 0, -1), (16, 6, -1), (32, 0, -1)
    acl = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *rule) for rule in rules)
    try:
        os.setxattr(path, "system.posix_acl_access", acl)
    except (AttributeError, OSError):
        pytest.skip("this file system has no POSIX access control lists")
    retape.save("new", path)
    assert os.getxattr(path, "system.posix_acl_access") == acl


def test_a_wrong_destination_is_explained(path):
    with pytest.raises(FileNotFoundError, match=r"missing/x\.pt.*create its folder"):
        retape.save(1, path.parent / "missing/x.pt")
    with pytest.raises(IsADirectoryError):
        retape.save(1, path.parent)
    with pytest.raises(TypeError, match="binary mode, got StringIO"):
        retape.save(1, io.StringIO())
    with pytest.raises(TypeError, match="expected a path"):
        retape.save(str(path), {"arguments": "exchanged"})


def test_truncation_at_any_byte_is_named(path):
    content = path.read_bytes()
    for size in range(len(content)):
        with pytest.raises(RuntimeError, match=f"is truncated: it has {size} of .* again"):
            retape.load(io.BytesIO(content[:size]))
    path.write_bytes(content[:-1])
    with pytest.raises(RuntimeError, match=r"last\.pt' is truncated"):
        retape.load(path)


def test_no_changed_byte_changes_what_is_loaded():
    x = retape.tensor([[1, 2], [3, 4]], dtype=retape.int32)
    state = {"x": x.t(), "y": x + 1, "lr": 0.25, "array": np.int16([5])}
    retape.save(state, file := io.BytesIO())
    content, harmless = file.getvalue(), 0
    for at, old in enumerate(content):
        for new in {*b'\x00\xff19"[FU', old ^ 1, old ^ 32} - {old}:
            try:
                found = retape.load(io.BytesIO(content[:at] + bytes([new]) + content[at + 1 :]))
            except RuntimeError as error:
                assert str(error).startswith("load: the file ")
            else:
                assert exactly(found) == exactly(state)
                harmless += 1
    assert harmless < 10


@pytest.mark.parametrize("seed", range(4))
def test_damage_to_a_block_is_noticed_before_a_tensor_is_handed_out(path, seed):
    chance, seen = np.random.default_rng(seed), []
    retape.save([retape.from_numpy(chance.random(50_000)) for _ in range(3)], path)
    content, (a, b) = bytearray(path.read_bytes()), 4096 * (1 + chance.choice(280, 2, False))
    content[a : a + 4096], content[b : b + 4096] = content[b : b + 4096], content[a : a + 4096]
    path.write_bytes(content)
    with pytest.raises(RuntimeError, match=r"last\.pt' is damaged .*checksum"):
        retape.load(path, lambda x, saved: seen.append(x))
    assert not seen


def test_values_that_change_during_a_save_never_give_a_silent_bad_file(path, monkeypatch):
    def fetch_and_change(tensor, fetch=retape._core.host.as_array):
        (values := fetch(tensor))[0] += 1
        return values

    x = retape.zeros(2)
    monkeypatch.setattr(retape._core.host, "as_array", fetch_and_change)
    retape.save(x, path)
    with pytest.raises(RuntimeError, match="changed while it was being written"):
        retape.save(x, io.BytesIO())
    monkeypatch.undo()
    assert retape.load(path).tolist() == [1, 0]


def test_a_header_whose_length_looks_like_a_pickle_loads():
    for padding in range(500, 640):
        retape.save("x" * padding, file := io.BytesIO())
        if file.getvalue().startswith(b"\x80\x02"):
            break
    assert file.getvalue().startswith(b"\x80\x02")
    assert retape.load(io.BytesIO(file.getvalue())) == "x" * padding


def document(**fields):
    return lambda path: safetensors.numpy.save_file({}, path, {"retape": json.dumps(fields)})


def numpy_archive(path):
    with path.open("wb") as file:
        np.savez(file, a=[1])


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (document(version=99, anything=0), "format version 99, .* upgrade retape"),
        (document(version=2, tree=None), "damaged .*checksum is missing"),
        (document(version=1, tree={"eval": "1"}), "damaged .*unknown tag 'eval'"),
        (document(version=1, tree={"tensor": {"entry": "gone"}}), "damaged .*gone"),
        (numpy_archive, "numpy.load"),
        (lambda p: p.write_bytes(gzip.compress(p.read_bytes())), "gzip; unpack it"),
        (lambda p: p.write_text("version https://git-lfs.github.com/spec/v1\n"), "git lfs pull"),
        (lambda p: p.write_text("<!DOCTYPE html>"), "not a checkpoint"),
        (lambda p: safetensors.numpy.save_file({"q": np.uint32([1])}, p), "'q' is of type uint32"),
    ],
)
def test_a_foreign_file_is_named(path, write, message):
    write(path)
    with pytest.raises(RuntimeError, match=message):
        retape.load(path)


def test_a_pickle_is_never_run(path):
    class Touching:
        def __reduce__(self):
            return path.with_name("touched").touch, ()

    path.write_bytes(pickle.dumps(Touching()))
    with pytest.raises(RuntimeError, match="is a pickle"):
        retape.load(path, weights_only=False)
    assert [*path.parent.iterdir()] == [path]


def test_a_missing_gpu_points_to_map_location(path):
    tree = {"tensor": {"entry": "x", "device": "cuda:99"}}
    metadata = {"retape": json.dumps({"version": 1, "tree": tree})}
    safetensors.numpy.save_file({"x": np.ones(1)}, path, metadata)
    with pytest.raises(RuntimeError, match="saved on cuda:99; pass map_location='cpu'"):
        retape.load(path)
    assert retape.load(path, "cpu").tolist() == [1]
    with pytest.raises(KeyError, match="cuda:99"):  # the caller's own error, and not damage
        retape.load(path, lambda storage, location: {}[location])
