"""Knows which files of a workspace are as ksect left them, at the cost of one lstat each.

No process can set a file's ctime back, so a file with the same inode and ctime has not been
written to, renamed, linked or given another mode. The same goes for the names in a folder.
"""

import os
import stat
import time
from dataclasses import dataclass, field
from operator import attrgetter

from ksect.jobs.files import remove_tree

_Stamp = tuple[int, ...]
# Size and mtime are for file systems that keep no true ctime.
_stamp = attrgetter("st_ctime_ns", "st_ino", "st_size", "st_mtime_ns")
_COARSEST_CLOCK_SECONDS = 2.5


@dataclass
class _Folder:
    mode: int
    stamp: _Stamp = ()
    files: dict[str, _Stamp] = field(default_factory=dict)  # links too
    folders: set[str] = field(default_factory=set)


class StatCache:
    """Paths are relative to the root, which is "" and starts out empty."""

    def __init__(self, root: str) -> None:
        self._root = root
        self._folders = {"": _Folder(os.lstat(root).st_mode)}
        self._unsealed: set[str] = set()

    def add(self, path: str) -> None:
        """Record one file, link or empty folder that was just made."""
        parent, _, name = path.rpartition("/")
        status = os.lstat(f"{self._root}/{path}")
        self._unsealed.add(parent)
        if stat.S_ISDIR(status.st_mode):
            self._folders[parent].folders.add(name)
            self._folders[path] = _Folder(status.st_mode)
            self._unsealed.add(path)
        else:
            self._folders[parent].files[name] = _stamp(status)

    def add_all(self) -> None:
        """Record what git has done. It replaces files, so their folders show where it was."""
        known, self._folders = self._folders, {}
        pending = [""]
        while pending:
            path = pending.pop()
            status = os.lstat(f"{self._root}/{path}")
            folder = known.get(path)
            if folder is None or folder.stamp != _stamp(status):
                folder = _Folder(status.st_mode, _stamp(status))
                for child in os.scandir(f"{self._root}/{path}"):
                    if child.is_dir(follow_symlinks=False):
                        folder.folders.add(child.name)
                    else:
                        folder.files[child.name] = _stamp(child.stat(follow_symlinks=False))
            self._folders[path] = folder
            pending += (_join(path, name) for name in folder.folders)

    def seal(self) -> None:
        """Wait for the file system's clock to tick, so that any later change has a later ctime."""
        for path in self._unsealed:
            self._folders[path].stamp = _stamp(os.lstat(f"{self._root}/{path}"))
        self._unsealed.clear()
        sealed_at, give_up = self.clock(), time.monotonic() + _COARSEST_CLOCK_SECONDS
        while self.clock() == sealed_at and time.monotonic() < give_up:
            time.sleep(0.001)

    def clock(self) -> int:
        """The file system's time, in nanoseconds."""
        os.utime(self._root)
        return os.lstat(self._root).st_ctime_ns

    def is_intact(self, path: str) -> bool:
        parent, _, name = path.rpartition("/")
        try:
            return self._folders[parent].files[name] == _stamp(os.lstat(f"{self._root}/{path}"))
        except (KeyError, OSError):
            return False

    def discard_changes(self) -> list[str]:
        """Remove all that is new or changed. Returns the recorded paths that are now gone."""
        lost: list[str] = []
        pending = [""]
        while pending:
            path = pending.pop()
            if self._discard_in(path, lost):
                pending += (_join(path, name) for name in self._folders[path].folders)
            else:
                remove_tree(f"{self._root}/{path}")
                parent, _, name = path.rpartition("/")
                self._folders[parent].folders.remove(name)
                self._forget(path, lost)
        return lost

    def _discard_in(self, path: str, lost: list[str]) -> bool:
        """Clear one folder, or return False if it is no longer a folder."""
        folder, place = self._folders[path], _join(self._root, path).rstrip("/")
        try:
            status = os.lstat(place)
        except FileNotFoundError:
            return False
        if not stat.S_ISDIR(status.st_mode):
            return False
        if _stamp(status) != folder.stamp:
            self._unsealed.add(path)
            if status.st_mode != folder.mode:
                os.chmod(place, stat.S_IMODE(folder.mode))
            for name in set(os.listdir(place)).difference(folder.files, folder.folders):
                remove_tree(f"{place}/{name}")
        for name in _changed(place, folder.files):
            remove_tree(f"{place}/{name}")
            del folder.files[name]
            lost.append(_join(path, name))
            self._unsealed.add(path)
        return True

    def _forget(self, path: str, lost: list[str]) -> None:
        folder = self._folders.pop(path)
        lost += [path, *(_join(path, name) for name in folder.files)]
        for name in folder.folders:
            self._forget(_join(path, name), lost)


def _changed(place: str, files: dict[str, _Stamp]) -> list[str]:
    changed = []
    descriptor = os.open(place, os.O_RDONLY | os.O_DIRECTORY)
    try:
        for name, stamp in files.items():
            try:
                if _stamp(os.lstat(name, dir_fd=descriptor)) != stamp:
                    changed.append(name)
            except FileNotFoundError:
                changed.append(name)
    finally:
        os.close(descriptor)
    return changed


def _join(folder: str, name: str) -> str:
    return f"{folder}/{name}" if folder else name
