"""Files that appear whole or not at all."""

import errno
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


def lack_of_room(error: Exception) -> str | None:
    """The system's words for it, if that is the cause. Each library raises a type of its own."""
    reasons = map(os.strerror, (errno.ENOSPC, errno.EDQUOT, errno.EFBIG))
    return next((reason for reason in reasons if reason in str(error)), None)


@contextmanager
def written_whole(path: Path) -> Iterator[Path]:
    """A scratch path to write to, which replaces `path` if the block succeeds, with the same access."""
    scratch = path.with_name(f".{os.getpid()}.{path.name}")
    try:
        if path.exists():
            scratch.touch(0o600)  # before anything is in it
        yield scratch
        if path.exists():
            with suppress(PermissionError):
                os.chown(scratch, path.stat().st_uid, path.stat().st_gid)
            shutil.copymode(path, scratch)
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)
