"""The worker's side of running a command under supervisor.py."""

import marshal
import math
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from ksect.jobs.errors import TrialFault
from ksect.jobs.trial.control import Control

_SUPERVISOR = str(Path(__file__).with_name("supervisor.py"))
_BASH = shutil.which("bash") or "bash"  # found here, since `env` may replace PATH
_WATCH_SECONDS = 0.1
# A process that is stuck in a device driver outlives SIGKILL.
_CLEAN_UP_SECONDS = 120


@dataclass(frozen=True)
class Launch:
    command: str | list[str]
    cwd: Path
    environment: dict[str, str]
    timeout: float | None = None
    # Pairs of link and target: symlinks that exist while the command runs, however it ends.
    links: tuple[tuple[str, str], ...] = ()


def run_command(
    launch: Launch, log: Path, control: Control, seen_enough: Callable[[], bool] | None = None
) -> int | None:
    """Run a command until it ends, times out or is `seen_enough`. No process outlives the call.

    Returns the exit code, which is minus N for signal N, or None if the command was stopped.
    """
    with _Supervision(launch, log) as supervision:
        control.on_cancel(supervision.stop)
        try:
            _follow(supervision, launch.timeout, seen_enough)
        finally:
            control.on_cancel(None)
    control.raise_if_cancelled()
    said = supervision.said
    if "log_error" in said:
        raise OSError(said["log_error"], os.strerror(said["log_error"]), str(log))
    if "clean" not in said or not ("exit" in said or supervision.stopped):
        raise TrialFault("the process that supervises the command was killed")
    return said.get("exit")


def _follow(
    supervision: "_Supervision", timeout: float | None, seen_enough: Callable[[], bool] | None
) -> None:
    """Wait for the command's end, or stop it."""
    deadline = time.monotonic() + (timeout or math.inf)
    while "exit" not in supervision.said and not supervision.stopped:
        left = deadline - time.monotonic()
        if left <= 0 or (seen_enough and seen_enough()):
            supervision.stop()
        elif not supervision.listen(min(left, _WATCH_SECONDS if seen_enough else 5)):
            break


class _Supervision:
    """One supervisor. Leaving the `with` block waits until it has killed every process."""

    def __init__(self, launch: Launch, log: Path) -> None:
        command = launch.command
        argv = [_BASH, "-c", command] if isinstance(command, str) else command
        job = marshal.dumps((argv, str(launch.cwd), launch.environment, launch.links))
        self.said: dict[str, int] = {}
        self.stopped = False
        self._heard = b""
        self._socket, theirs = socket.socketpair()
        with theirs, log.open("ab") as output:
            parent = subprocess.Popen(
                [sys.executable, "-I", "-S", "-B", _SUPERVISOR],
                stdin=theirs.fileno(),
                stdout=output,
                stderr=output,
                cwd="/",
                start_new_session=True,
            )
        with parent:
            self._socket.sendall(b"%d\n%s" % (len(job), job))

    def stop(self) -> None:
        """Safe from any thread."""
        self.stopped = True
        self._hang_up()

    def _hang_up(self) -> None:
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_WR)

    def listen(self, seconds: float) -> bool:
        """Wait for a word from the supervisor. False once it has gone."""
        self._socket.settimeout(seconds)
        try:
            data = self._socket.recv(4096)
        except TimeoutError:
            return True
        except ConnectionError:
            return False
        *lines, self._heard = (self._heard + data).split(b"\n")
        for line in lines:
            word, number = line.decode().split()
            self.said[word] = int(number)
        return bool(data)

    def __enter__(self) -> "_Supervision":
        return self

    def __exit__(self, *_: object) -> None:
        with self._socket:
            self._hang_up()
            deadline = time.monotonic() + _CLEAN_UP_SECONDS
            while self.listen(1):
                if time.monotonic() > deadline:
                    raise TrialFault("a process of the command cannot be killed")
        if "started" in self.said and "clean" not in self.said:
            # With the supervisor dead, the command's own group is all that can be found.
            with suppress(OSError):
                os.killpg(self.said["started"], signal.SIGKILL)
