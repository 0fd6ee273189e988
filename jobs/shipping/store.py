"""A node's copies of bundles. A bundle is there whole or not at all, and is never changed."""

import os
import tempfile
from collections.abc import Generator
from pathlib import Path

from ksect.jobs.errors import TrialFault, writing_to
from ksect.jobs.files import remove_tree
from ksect.jobs.shipping.bundle import LENGTH_BYTES, Entry, decode_index, digest_of

_TREE = "tree"
_INDEX = "index.json"


class Store:
    def __init__(self, root: Path) -> None:
        self.root = root.absolute()

    def has(self, digest: str) -> bool:
        return (self.root / digest / _INDEX).exists()

    def path(self, digest: str) -> Path:
        return self.root / digest / _TREE

    def entries(self, digest: str) -> list[Entry]:
        return decode_index((self.root / digest / _INDEX).read_bytes())

    def receiver(self, digest: str) -> "Receiver":
        return Receiver(self, digest)


class Receiver:
    """Unpacks a bundle's stream as it comes, into a folder of its own until it is whole."""

    def __init__(self, store: Store, digest: str) -> None:
        self._store, self._digest = store, digest
        with writing_to(store.root):
            store.root.mkdir(parents=True, exist_ok=True)
            self._folder = Path(tempfile.mkdtemp(prefix="incoming-", dir=store.root))
        self._unread = memoryview(b"")
        self._is_whole = False
        self._steps = self._unpack()

    def write(self, chunk: bytes) -> None:
        self._unread = memoryview(chunk)
        try:
            with writing_to(self._store.root):
                next(self._steps, None)
        except TrialFault:
            self.abort()
            raise

    def finish(self) -> None:
        try:
            if not self._is_whole:
                raise TrialFault(f"bundle {self._digest} arrived only in part")
            with writing_to(self._store.root):
                try:
                    self._folder.rename(self._store.root / self._digest)
                except OSError:
                    if not self._store.has(self._digest):  # else another process was faster
                        raise
        finally:
            self.abort()

    def abort(self) -> None:
        self._steps.close()
        remove_tree(self._folder)

    def _unpack(self) -> Generator[None, None, None]:
        """Pauses whenever the current chunk is used up."""
        length = yield from self._read(LENGTH_BYTES)
        index = yield from self._read(int.from_bytes(length, "big"))
        entries = decode_index(index)
        if digest_of(entries) != self._digest:
            raise TrialFault(f"another bundle arrived in place of {self._digest}")
        (self._folder / _INDEX).write_bytes(index)
        tree = self._folder / _TREE
        tree.mkdir()
        for entry in entries:
            path = f"{tree}/{entry.path}"
            if entry.kind == "folder":
                os.mkdir(path)
                os.chmod(path, entry.mode | 0o700)
            elif entry.kind == "link":
                os.symlink(entry.content, path)
            else:
                yield from self._unpack_file(path, entry)
        self._is_whole = True

    def _unpack_file(self, path: str, entry: Entry) -> Generator[None, None, None]:
        with open(path, "xb", buffering=0) as file:
            left = entry.size
            while left:
                while not self._unread:
                    yield
                written = file.write(self._unread[:left])
                self._unread, left = self._unread[written:], left - written
            os.chmod(file.fileno(), entry.mode | 0o400)
            os.utime(file.fileno(), ns=(entry.mtime_ns, entry.mtime_ns))

    def _read(self, size: int) -> Generator[None, None, bytes]:
        data = bytearray()
        while left := size - len(data):
            while not self._unread:
                yield
            data += self._unread[:left]
            self._unread = self._unread[left:]
        return bytes(data)
