"""Removal of whatever a trial has left."""

import os
import stat
from contextlib import suppress
from pathlib import Path


def remove_tree(path: Path | str) -> None:
    """Remove a file, link or folder, if it is there, whatever its modes. No link is followed."""
    pending, emptied = [os.fspath(path)], []
    while pending:
        current = pending.pop()
        with suppress(FileNotFoundError, NotADirectoryError):
            mode = os.lstat(current).st_mode
            if not stat.S_ISDIR(mode):
                os.unlink(current)
                continue
            if mode & 0o700 != 0o700:
                os.chmod(current, 0o700)
            emptied.append(current)
            pending += (f"{current}/{name}" for name in os.listdir(current))
    for folder in reversed(emptied):
        with suppress(FileNotFoundError):
            os.rmdir(folder)
