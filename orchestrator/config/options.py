"""Where and how a request runs. None of it changes the answer."""

import os
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class RunOptions:
    out: Path | None = None
    work_dir: Path | None = None
    address: str | None = None
    wait_for_nodes: int | None = None
    keep: bool = False  # the workspace of a test

    def __post_init__(self) -> None:
        for name in ("out", "work_dir"):
            if path := getattr(self, name):
                object.__setattr__(self, name, Path(os.path.expanduser(path)).absolute())
