"""Files that travel in bounded pieces: bundles to a node, and growing logs to the driver."""

import os
from pathlib import Path

from ksect.jobs.limits import MIB

Pieces = list[tuple[str, bytes]]  # what to append to each file, by its path in the folder

_MOST_BYTES = 4 * MIB


class Mirror:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._sent: dict[str, int] = {}
        self.behind = False  # whether the last read left something for the next

    def read(self) -> Pieces:
        pieces: Pieces = []
        room = _MOST_BYTES
        for parent, _, names in os.walk(self._folder):
            for path in (Path(parent, name) for name in names):
                name = str(path.relative_to(self._folder))
                with path.open("rb") as file:
                    file.seek(self._sent.get(name, 0))
                    data = file.read(room)
                if data or name not in self._sent:
                    pieces.append((name, data))
                self._sent[name] = self._sent.get(name, 0) + len(data)
                room -= len(data)
        self.behind = room == 0
        return pieces


def append_pieces(folder: Path, pieces: Pieces) -> None:
    for parent in {os.path.dirname(name) for name, _ in pieces}:
        os.makedirs(f"{folder}/{parent}", exist_ok=True)
    for name, data in pieces:
        with open(f"{folder}/{name}", "ab") as file:
            file.write(data)
