"""The signals that end a run."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from ksect.orchestrator.errors import Interrupted

_ENDING = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


@contextmanager
def on_signals(handle: Callable[[int], None]) -> Iterator[None]:
    """Only the main thread can. SIGHUP stays ignored under `nohup`."""
    before = {}
    if threading.current_thread() is threading.main_thread():
        for number in _ENDING:
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:
                before[number] = signal.signal(number, lambda number, _: handle(number))
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)


@contextmanager
def interruptible() -> Iterator[None]:
    """The first signal raises Interrupted. Later ones must not cut the tidying short."""
    heard: list[int] = []

    def interrupt(number: int) -> None:
        heard.append(number)
        if len(heard) == 1:
            raise Interrupted(number)

    with on_signals(interrupt):
        yield
