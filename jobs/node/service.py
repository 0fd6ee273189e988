"""One worker slot on a node. The driver calls it from afar, from several threads."""

import signal
import threading
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ksect.jobs.errors import TrialFault, as_fault
from ksect.jobs.files import remove_tree
from ksect.jobs.node.folders import (
    Scratch,
    clear_if_unused,
    new_scratch,
    work_root,
)
from ksect.jobs.node.mirror import Mirror, Pieces
from ksect.jobs.shipping.store import Receiver, Store
from ksect.jobs.trial.control import Cancelled, Control
from ksect.jobs.trial.report import TrialReport
from ksect.jobs.trial.runner import TrialRunner
from ksect.jobs.trial.spec import JobSpec, TrialSpec

_KILLED = {
    status for number in (signal.SIGKILL, signal.SIGTERM) for status in (-number, 128 + number)
}
_DYING_SECONDS = 2.0


@dataclass(frozen=True)
class NodeSettings:
    """Where a run keeps its files on each node, and how long a node waits for the driver."""

    work_dir: Path | None
    name: str
    lease_seconds: float | None
    keep: bool = False

    @property
    def folder(self) -> Path:
        return work_root(self.work_dir) / (f"{self.name}-kept" if self.keep else self.name)

    def clear(self) -> None:
        """A worker that was just killed may hold the folder a moment longer."""
        deadline = time.monotonic() + 3
        while not clear_if_unused(self.folder) and time.monotonic() < deadline:
            time.sleep(0.05)


@dataclass(frozen=True)
class Update:
    phase: str
    pieces: Pieces
    # Set in the last update, which comes once all the trial's files have been sent.
    ending: TrialReport | Exception | None = None


@dataclass
class _Trial:
    name: str
    folder: Path
    mirror: Mirror
    control: Control = field(default_factory=Control)
    ended: threading.Event = field(default_factory=threading.Event)
    ending: TrialReport | Exception | None = None


class WorkerService:
    def __init__(self, site: NodeSettings, environment: Mapping[str, str]) -> None:
        self._site = site
        self._run_folder = Scratch(site.folder)
        self._home = new_scratch(site.folder)
        self._store = Store(site.folder / "store")
        self._bench = TrialRunner(self._home.path, self._store, environment)
        self._receiver: Receiver | None = None
        self._recipe: JobSpec | None = None
        self._trial: _Trial | None = None
        self._cancelled = ""
        self._closed = threading.Event()
        self._lock = threading.RLock()
        self._heard = time.monotonic()
        if site.lease_seconds:
            threading.Thread(target=self._guard, args=[site.lease_seconds], daemon=True).start()

    def workspace(self) -> Path:
        return self._bench.workspace_root

    def renew(self) -> None:
        """Every call from the driver renews the lease."""
        if self._closed.is_set():
            raise TrialFault("the worker lost touch with the driver and stopped its commands")
        self._heard = time.monotonic()

    def has(self, digest: str) -> bool:
        self.renew()
        return self._store.has(digest)

    def open_bundle(self, digest: str) -> None:
        self.renew()
        if self._receiver:
            self._receiver.abort()
        self._receiver = self._store.receiver(digest)

    def receive(self, chunks: Sequence[bytes], last: bool) -> None:
        self.renew()
        receiver, self._receiver = self._receiver, None
        assert receiver, "open_bundle comes first"
        try:
            for chunk in chunks:
                receiver.write(chunk)
            if last:
                receiver.finish()
        except BaseException:
            receiver.abort()
            raise
        self._receiver = None if last else receiver

    def start(self, order: TrialSpec, recipe: JobSpec | None) -> None:
        """Without a recipe, the last one holds."""
        with self._lock:
            self.renew()
            # The driver gives up on a trial whose logs it cannot save, and that one runs on.
            self._stop_trial()
            self._recipe = recipe or self._recipe
            folder = self._home.path / "trial"
            remove_tree(folder)
            folder.mkdir()
            self._trial = trial = _Trial(order.name, folder, Mirror(folder))
            if self._cancelled == order.name:  # the cancel overtook this call
                trial.control.cancel()
            threading.Thread(target=self._run, args=[trial, order], daemon=True).start()

    def set_reference(self, digest: str, name: str) -> None:
        assert self._trial
        self._trial.control.set_reference(self._store.path(digest) / name)

    def cancel(self, name: str) -> None:
        with self._lock:
            self._cancelled = name
            if self._trial and self._trial.name == name:
                self._trial.control.cancel()

    def poll(self, seconds: float) -> Update:
        """Wait that long at most for the trial's end, then hand over what it has written."""
        self.renew()
        trial = self._trial
        assert trial
        ended = trial.ended.wait(0 if trial.mirror.behind else seconds)
        pieces = trial.mirror.read()
        self.renew()
        sent = not trial.mirror.behind or isinstance(trial.ending, Cancelled)
        return Update(trial.control.phase, pieces, trial.ending if ended and sent else None)

    def close(self, last: bool) -> bool:
        """Stop and tidy up. With `last`, say whether the run has left nothing on this node."""
        with self._lock:
            self._closed.set()
            self._stop_trial()
            if self._site.keep:
                return True
            if self._receiver:
                self._receiver.abort()
                self._receiver = None
            self._home.remove()
            self._run_folder.release()
            return last and clear_if_unused(self._site.folder)

    def _stop_trial(self) -> None:
        if self._trial:
            self._trial.control.cancel()
            self._trial.ended.wait()

    def _run(self, trial: _Trial, order: TrialSpec) -> None:
        assert self._recipe
        try:
            trial.ending = self._bench.run(self._recipe, order, trial.folder, trial.control)
            if trial.ending.exit_code in _KILLED:
                # A node on its way down kills the command a moment before it kills us. Waiting
                # turns that into a lost worker, where it would pass for a verdict.
                time.sleep(_DYING_SECONDS)
        except Exception as error:
            trial.ending = as_fault(error)
        finally:
            trial.ended.set()

    def _guard(self, lease_seconds: float) -> None:
        """A node that is cut off must not keep its devices busy for nobody."""
        while not self._closed.wait(lease_seconds / 10):
            if time.monotonic() - self._heard > lease_seconds:
                self.close(last=True)
