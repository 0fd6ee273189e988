"""A node's copies of bundles. A bundle is there whole or not at all, and is never changed."""

import json
import os
from collections.abc import Sequence
from pathlib import Path

from ksect.jobs.errors import TrialFault, writing_to
from ksect.jobs.shipping.bundle import Entry
from ksect.jobs.shipping.mirror import Pieces, append_pieces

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
        return [Entry(*each) for each in json.loads((self.root / digest / _INDEX).read_bytes())]

    def receive(self, incoming: Path, pieces: Pieces) -> None:
        """`incoming` is the sender's own folder, on the store's file system."""
        with writing_to(self.root):
            append_pieces(incoming / _TREE, pieces)

    def add(self, incoming: Path, digest: str, entries: Sequence[Entry]) -> None:
        """Make a bundle of the contents that were received there."""
        with writing_to(self.root):
            (incoming / _TREE).mkdir(parents=True, exist_ok=True)
            for entry in entries:
                _complete(f"{incoming}/{_TREE}/{entry.path}", entry)
            (incoming / _INDEX).write_text(json.dumps(entries))
            self.root.mkdir(parents=True, exist_ok=True)
            try:
                incoming.rename(self.root / digest)
            except OSError:
                if not self.has(digest):  # else another process was faster
                    raise


def _complete(path: str, entry: Entry) -> None:
    if entry.kind == "folder":
        os.makedirs(path, exist_ok=True)
        os.chmod(path, entry.mode | 0o700)
    elif entry.kind == "link":
        os.symlink(entry.content, path)
    else:
        with open(path, "ab", buffering=0) as file:  # an empty file had no piece
            if file.tell() != entry.size:
                raise TrialFault(f"{entry.path} arrived only in part")
            os.chmod(file.fileno(), entry.mode | 0o400)
            os.utime(file.fileno(), ns=(entry.mtime_ns, entry.mtime_ns))
