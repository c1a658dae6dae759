"""Replacing a file in one step, so that its path always holds a whole one."""

from __future__ import annotations

import contextlib
import errno
import os
import shutil
import stat
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import IO

from retape._core.origins import warn

_DRAFT, _ABANDONED_AFTER = ".retape-partial-", 3600  # seconds


def replace(path: str | os.PathLike[str], write: Callable[[IO[bytes]], None]) -> None:
    """Have `write` fill a draft, which takes the place of `path` once it is on the disk."""
    target = Path(os.path.realpath(path))  # a link keeps pointing at the checkpoint
    try:
        old = target.stat() if target.exists() else None
        if old and not os.access(target, os.W_OK):
            raise OSError(errno.EACCES, os.strerror(errno.EACCES))
        _remove_abandoned_drafts(target.parent)
        with tempfile.TemporaryDirectory(prefix=_DRAFT, dir=target.parent) as folder:
            with open(draft := Path(folder, "draft"), "wb") as stream:
                write(stream)
                stream.flush()
                if old:
                    _inherit_access(target, old, draft)
                os.fsync(stream.fileno())
            new = draft.stat()
            draft.replace(target)
    except OSError as error:
        remedy = (
            "create its folder" if error.errno == errno.ENOENT else "any earlier file is intact"
        )
        message = f"save: cannot write {os.fspath(path)!r}: {error.strerror}; {remedy}"
        raise OSError(error.errno, message) from None
    with contextlib.suppress(OSError):  # some file systems cannot do this for a folder
        _flush_folder(target.parent)
    if old and (new.st_uid, new.st_gid) != (old.st_uid, old.st_gid):
        warn(
            f"save: {str(target)!r} has passed from user and group {old.st_uid}:{old.st_gid} to "
            f"{new.st_uid}:{new.st_gid}, since this user may not give files away; chown it back"
        )


def _inherit_access(target: Path, old: os.stat_result, draft: Path) -> None:
    """Give the draft the target's mode, access control list, group and owner."""
    with contextlib.suppress(FileNotFoundError):  # it may have been deleted meanwhile
        shutil.copystat(target, draft)
    os.utime(draft)
    for owner, group in (-1, old.st_gid), (old.st_uid, -1):  # a member may set the group alone
        with contextlib.suppress(OSError):
            os.chown(draft, owner, group)
    if draft.stat().st_gid != old.st_gid:  # the new group gets no more than everyone had
        draft.chmod(old.st_mode & ~stat.S_IRWXG | (old.st_mode & stat.S_IRWXO) << 3)


def _flush_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _remove_abandoned_drafts(folder: Path) -> None:
    """Those of killed processes. A recent one may be another process's work in progress."""
    for draft in folder.glob(f"{_DRAFT}*"):
        with contextlib.suppress(OSError):
            touched = max(path.stat().st_mtime for path in (draft, *draft.iterdir()))
            if time.time() - touched > _ABANDONED_AFTER:
                shutil.rmtree(draft)
