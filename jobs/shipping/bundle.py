"""Files on the driver, named by their content so that each node needs them only once."""

import hashlib
import os
import stat
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from ksect.jobs.errors import KsectError
from ksect.jobs.files import reading
from ksect.jobs.limits import MIB
from ksect.jobs.shipping.entry import LENGTH_BYTES, Entry, digest_of, encode_index, short_digest

CHUNK_BYTES = 8 * MIB


class Item(NamedTuple):
    entry: Entry
    origin: str | bytes = b""  # a file's place on the driver, or its bytes


class Bundle:
    """With `may_grow`, a file that was only added to, such as a log, goes as it was hashed."""

    def __init__(self, items: Iterable[Item], may_grow: bool = False) -> None:
        by_path = {item.entry.path: item for item in items}
        for path in list(by_path):
            while (path := path.rpartition("/")[0]) and path not in by_path:
                by_path[path] = Item(Entry(path, "folder"))
        self._items = [by_path[path] for path in sorted(by_path)]
        self._may_grow = may_grow
        self.entries = [item.entry for item in self._items]
        self.digest = digest_of(self.entries)
        self.size = sum(entry.size for entry in self.entries)

    def listing(self) -> dict[str, str]:
        """A short digest of each file and link."""
        return {
            entry.path: short_digest(f"{entry.kind} {entry.mode} {entry.content}")
            for entry in self.entries
            if entry.kind != "folder"
        }

    def chunks(self) -> Iterator[bytes]:
        """The stream for a store's receiver."""
        index = encode_index(self.entries)
        chunk = bytearray(len(index).to_bytes(LENGTH_BYTES, "big") + index)
        for entry, origin in self._items:
            for block in [origin] if isinstance(origin, bytes) else self._reread(entry, origin):
                chunk += block
                while len(chunk) > CHUNK_BYTES:
                    yield bytes(chunk[:CHUNK_BYTES])
                    del chunk[:CHUNK_BYTES]
        yield bytes(chunk)

    def _reread(self, entry: Entry, origin: str) -> Iterator[bytes]:
        digest = hashlib.sha256()
        with reading(origin):
            for block in _blocks(origin, entry.size):
                digest.update(block)
                yield block
            has_grown = os.path.getsize(origin) > entry.size
        if digest.hexdigest() != entry.content or (has_grown and not self._may_grow):
            raise KsectError(f"{origin}: changed while ksect was running")


def bundle_of(path: Path) -> Bundle:
    """One file or folder, links followed. It arrives as `store.path(digest) / path.name`."""
    items = list(_followed(str(path), path.name, above=frozenset()))
    if not items:
        raise KsectError(f"{path}: is neither a file nor a folder")
    return Bundle(items)


def file_item(path: str, origin: str, status: os.stat_result) -> Item:
    """Hash the driver's file `origin`, which is to be `path` in a bundle."""
    digest, size = hashlib.sha256(), 0
    with reading(origin):
        for block in _blocks(origin, status.st_size):
            digest.update(block)
            size += len(block)
    mode = status.st_mode & 0o777
    return Item(Entry(path, "file", mode, digest.hexdigest(), size, status.st_mtime_ns), origin)


def bytes_item(path: str, data: bytes) -> Item:
    return Item(Entry(path, "file", 0o644, hashlib.sha256(data).hexdigest(), len(data)), data)


def _blocks(origin: str, size: int) -> Iterator[bytes]:
    with open(origin, "rb", buffering=0) as file:
        while size and (block := file.read(min(size, MIB))):
            size -= len(block)
            yield block


def _followed(origin: str, path: str, above: frozenset[tuple[int, int]]) -> Iterator[Item]:
    with reading(origin):
        status = os.stat(origin)
        identity = (status.st_dev, status.st_ino)
        if stat.S_ISREG(status.st_mode):
            yield file_item(path, origin, status)
        elif stat.S_ISDIR(status.st_mode) and identity not in above:
            yield Item(Entry(path, "folder", status.st_mode & 0o777))
            for name in os.listdir(origin):
                if name != ".git" and os.path.exists(f"{origin}/{name}"):
                    yield from _followed(f"{origin}/{name}", f"{path}/{name}", above | {identity})
