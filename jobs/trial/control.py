"""How another thread steers a running trial."""

import threading
from collections.abc import Callable
from pathlib import Path
from typing import Literal

Phase = Literal["preparing", "building", "testing", "waiting", "judging"]


class Cancelled(Exception):
    """The trial was called off, and none of its processes is left."""


class Control:
    def __init__(self) -> None:
        self.phase: Phase = "preparing"
        self.artifacts: dict[str, Path] = {}  # what other trials made, by name
        self._cancelled = False
        self._stop_command: Callable[[], None] | None = None
        self._changed = threading.Condition()

    def cancel(self) -> None:
        """Make the trial raise Cancelled soon. Returns at once."""
        with self._changed:
            self._cancelled = True
            if self._stop_command:
                self._stop_command()
            self._changed.notify_all()

    def provide(self, name: str, artifact: Path) -> None:
        """At any time, before or while a step waits for it."""
        with self._changed:
            self.artifacts[name] = artifact
            self._changed.notify_all()

    # The rest is for the trial's own thread.

    def enter(self, phase: Phase) -> None:
        self.raise_if_cancelled()
        self.phase = phase

    def raise_if_cancelled(self) -> None:
        if self._cancelled:
            raise Cancelled

    def on_cancel(self, stop_command: Callable[[], None] | None) -> None:
        """Say how to stop the command that is running, or None when it has ended."""
        with self._changed:
            self._stop_command = stop_command
            if self._cancelled and stop_command:
                stop_command()

    def wait_for(self, name: str) -> Path:
        phase = self.phase
        with self._changed:
            while name not in self.artifacts:
                self.enter("waiting")
                self._changed.wait()
            self.enter(phase)
            return self.artifacts[name]
