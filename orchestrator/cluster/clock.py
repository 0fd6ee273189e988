"""The time by which the scheduler and the pool act. Tests give them one of their own."""

import time
from queue import SimpleQueue
from typing import TypeVar

Event = TypeVar("Event")


class Clock:
    tick = 0.25  # the seconds between two looks at a run in which nothing happens

    def now(self) -> float:
        return time.monotonic()

    def since_1970(self) -> float:
        return time.time()

    def wait(self, events: SimpleQueue[Event], seconds: float) -> Event:
        """Raises queue.Empty if none comes in that time."""
        return events.get(timeout=seconds)
