"""`reference: baseline` on the driver.

The first good trial with no patch is the reference trial. Its folder becomes an artifact, which
every other trial waits for before it is judged. So while there is none, a reference trial must be
running, and it must never lack a worker because the others are waiting on theirs.
"""

from collections.abc import Collection
from concurrent.futures import Future
from pathlib import Path

from ksect.jobs.parity.check import BASELINE
from ksect.jobs.shipping.bundle import Bundle, bundle_of
from ksect.orchestrator.cluster.worker import Trial, TrialDone
from ksect.orchestrator.search.protocol import Plan, Probe
from ksect.orchestrator.store.folder import trial_folder
from ksect.orchestrator.store.journal import Journal, JournalEntry

REFERENCE = "reference"  # a purpose in the journal


class Baseline:
    def __init__(self, is_needed: bool, journal: Journal, folder: Path) -> None:
        self._is_needed, self._journal = is_needed, journal
        self._outputs: Future[Bundle] = Future()
        for entry in journal.of(0):
            if entry.record.purpose == REFERENCE and entry.report.verdict == "good":
                self._outputs.set_result(bundle_of(trial_folder(folder, entry.record.trial)))
                break

    def is_missing(self, running: Collection[Trial]) -> bool:
        """Whether nothing can be judged, and no trial is running that would change that."""
        awaited = self._is_needed and not self._outputs.done()
        return awaited and not any(trial.spec.is_reference for trial in running)

    def extra_probes(
        self, plan: Plan, retries: list[Probe], running: Collection[Trial]
    ) -> list[Probe]:
        """A reference trial goes before all others, even if the search could do without it yet."""
        wanted = plan.needs_reference and self.is_missing(running)
        return [Probe(0, "baseline")] if wanted and all(probe.subset for probe in retries) else []

    def waiting_in_vain(self, plan: Plan, running: Collection[Trial]) -> list[Trial]:
        return list(running) if not plan.needs_reference and self.is_missing(running) else []

    def blocker(self, probe: Probe, running: Collection[Trial]) -> Trial | None:
        """For a probe that finds no worker: a trial that holds one and only waits for it."""
        if probe.subset or not self.is_missing(running):
            return None
        return next((trial for trial in running if trial.phase == "waiting"), None)

    def is_reference(self, probe: Probe, plan: Plan, running: Collection[Trial]) -> bool:
        """Whether this probe is to be compared with no other trial."""
        return not (probe.subset and plan.needs_reference) and self.is_missing(running)

    def artifacts(self, is_reference: bool) -> dict[str, Future[Bundle]]:
        return {BASELINE: self._outputs} if self._is_needed and not is_reference else {}

    def record(self, done: TrialDone) -> None:
        if done.artifact and not self._outputs.done():
            self._outputs.set_result(done.artifact)

    def failure(self) -> JournalEntry | None:
        """The trial that should have given the reference, if none did."""
        return next(iter(self._journal.of(0)), None) if self.is_missing(()) else None
