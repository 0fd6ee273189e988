"""A run from its request to its result. A bisection is a sweep of one job."""

import json
import re
import shlex
import signal
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

import yaml

from ksect.jobs.errors import KsectError
from ksect.jobs.files import writing
from ksect.jobs.model import Result
from ksect.jobs.node.folders import new_scratch, work_root
from ksect.jobs.wording import sentence
from ksect.orchestrator.cluster.cluster import Cluster, open_cluster
from ksect.orchestrator.cluster.connection import runs_privately
from ksect.orchestrator.commands.changes import Changed, refuse_changed_files
from ksect.orchestrator.config.job import Job, Request
from ksect.orchestrator.config.options import RunOptions
from ksect.orchestrator.errors import ClusterLost, Interrupted
from ksect.orchestrator.report.progress import Watcher
from ksect.orchestrator.results import SweepResult, SweepRow
from ksect.orchestrator.scheduling.check_job import CheckJob
from ksect.orchestrator.scheduling.jobs import JobRun, RunContext
from ksect.orchestrator.scheduling.scheduler import Scheduler
from ksect.orchestrator.scheduling.signals import interruptible
from ksect.orchestrator.scheduling.trial_job import TrialJob
from ksect.orchestrator.staging.inputs import Inputs, Loaded, load_all
from ksect.orchestrator.staging.stager import Stager
from ksect.orchestrator.store import folder as run_folder
from ksect.orchestrator.store.results import header_of, read_result, save_result, seconds_so_far
from ksect.orchestrator.store.secrets import secrets_of


def start_run(request: Request, options: RunOptions, watcher: Watcher) -> Result:
    run_folder.check_out(options.out, request.sources)
    loaded = load_all(request, options)
    with run_folder.new_folder(options.out, request.kind, header_of(request)) as folder:
        return Session(request, folder, options, watcher).run(loaded)


class Session:
    """Carries on from whatever the run folder holds, which may be nothing."""

    def __init__(self, request: Request, folder: Path, options: RunOptions, watcher: Watcher):
        self._request, self._folder, self._options = request, folder, options
        sweep = request.sweep is not None
        resume = _resume_command(folder, options)
        self._context = RunContext(
            watcher, secrets_of(request.jobs, folder), sweep, resume, options.keep
        )
        self._began = time.monotonic() - seconds_so_far(folder)

    def run(self, loaded: Sequence[Loaded]) -> Result:
        with interruptible(), ExitStack() as stack:
            rows = self._rows(loaded, stack)
            try:
                self._work(rows)
            except (Interrupted, ClusterLost) as ending:
                for row in (row for row in rows if not row.result):
                    row.cut_short(_why(ending))
                ending.result = self._result(rows)
                raise
            if not self._context.sweep and rows[0].error:
                raise rows[0].error
            return self._result(rows)

    def _rows(self, loaded: Sequence[Loaded], stack: ExitStack) -> list[JobRun]:
        root = work_root(self._options.work_dir if runs_privately(self._options.address) else None)
        with writing(root):
            scratch = stack.enter_context(new_scratch(root))
        stager = Stager(scratch, [self._folder, *filter(None, [self._options.work_dir])])
        return [
            self._row(job, self._job_folder(number, job), inputs, stager)
            for number, (job, inputs) in enumerate(zip(self._request.jobs, loaded, strict=True), 1)
        ]

    def _job_folder(self, number: int, job: Job) -> Path:
        if not self._context.sweep:
            return self._folder
        name = re.sub(r"[^A-Za-z0-9]+", "-", job.name)[:40].strip("-") or job.kind
        folder = self._folder / "jobs" / f"{number:04d}-{name}"
        with writing(folder):
            folder.mkdir(parents=True, exist_ok=True)
        run_folder.write_header(folder, header_of(Request((job,)), in_sweep=True), durable=False)
        return folder

    def _row(self, job: Job, folder: Path, inputs: Loaded, stager: Stager) -> JobRun:
        if inputs is None:
            check = CheckJob(job, folder, self._context)
            earlier = read_result(folder)
            check.result = earlier if earlier and earlier.status != "error" else None
            return check
        try:
            if isinstance(inputs, KsectError):
                raise inputs
            return self._trial_job(job, folder, inputs, stager)
        except KsectError as error:
            # An error row must not bury the trials of an earlier start.
            if not self._context.sweep or isinstance(error, Changed) or any(folder.glob("trials")):
                raise
            row = JobRun(job, folder, self._context)
            row.fail(error)
            return row

    def _trial_job(self, job: Job, folder: Path, inputs: Inputs, stager: Stager) -> TrialJob:
        kit, digests, warnings = stager.kit(inputs)
        if (folder / "trials").exists():
            refuse_changed_files(folder, digests)
        else:
            run_folder.write_text(folder / run_folder.INPUTS, json.dumps(digests), durable=True)
        _write_config(inputs, folder)
        row = TrialJob(job, folder, self._context, inputs, kit)
        row.answers.warnings += warnings
        for warning in warnings:
            row.warn(warning)
        return row

    def _work(self, rows: Sequence[JobRun]) -> None:
        trial_jobs = [row for row in rows if isinstance(row, TrialJob)]
        for job in trial_jobs:
            job.review()  # one that an earlier start finished needs no cluster
        if all(row.result for row in rows):
            return
        trial_jobs = [job for job in trial_jobs if not job.result]
        given = self._workers_given(trial_jobs)
        cpus_each = max((job.kit.resources["CPU"] for job in trial_jobs), default=1)
        with open_cluster(self._options, self._context.watcher, given, cpus_each) as cluster:
            defaults = (cluster.default_workers(job.kit.resources) for job in trial_jobs)
            workers = given or max(defaults, default=1)
            for job in trial_jobs:
                self._admit(job, cluster, workers)
            Scheduler(rows, cluster, workers, self._context.sweep).run()

    def _workers_given(self, jobs: Sequence[TrialJob]) -> int | None:
        if self._request.kind == "test":  # two when the baseline runs beside it
            [job] = jobs
            pair = job.config.expect.uses_baseline and not self._options.keep
            return min(job.config.workers or 2, 2 if pair else 1)
        asked = filter(None, (job.config.workers for job in jobs))
        return self._request.workers or max(asked, default=None)

    def _admit(self, job: TrialJob, cluster: Cluster, workers: int) -> None:
        kit = job.kit
        try:
            cluster.admit(kit, workers)
        except KsectError as error:
            place = job.job.places.get("resources") if str(error).startswith("resources") else None
            error = KsectError(f"{place}: {error}") if place else error
            if not self._context.sweep:
                raise error from None
            job.fail(error)
        if warning := cluster.unused_devices(kit.resources):
            job.warn(warning)

    def _result(self, rows: Sequence[JobRun]) -> Result:
        results = [row.result for row in rows if row.result]
        if self._request.sweep is None:
            return results[0]
        counts = Counter(result.status for result in results)
        tally = ", ".join(f"{count:,} {status}" for status, count in counts.most_common())
        sweep = SweepResult(
            status="pass" if counts.keys() <= {"pass", "no_failure"} else "fail",
            name=self._request.sweep,
            detail=f"Of the jobs of {self._request.sweep}: {tally}.",
            jobs=[
                SweepRow(
                    name=row.job.name,
                    params=dict(row.job.params),
                    status=result.status,
                    result=result,
                    folder=str(row.folder.relative_to(self._folder)),
                    seconds=round(row.seconds, 3),
                )
                for row, result in zip(rows, results, strict=True)
            ],
            seconds=round(time.monotonic() - self._began, 3),
            resume=self._context.resume_command if any(row.unfinished for row in rows) else None,
        )
        return save_result(sweep, self._folder, self._context.secrets)


def _write_config(inputs: Inputs, folder: Path) -> None:
    """What the reproduce command reads: absolute paths, and commits in place of branch names."""
    config = inputs.config.model_dump(mode="json", exclude_none=True)
    config["patches"] = {inputs.patches.kind: inputs.patches.pinned}
    text = yaml.safe_dump(config, sort_keys=False)
    run_folder.write_text(folder / run_folder.CONFIG, text, private=True)


def _resume_command(folder: Path, options: RunOptions) -> str:
    words = ["ksect", "resume", str(folder)]
    for flag, value in (("--address", options.address), ("--work-dir", options.work_dir)):
        if value:
            words += [flag, str(value)]
    return shlex.join(words)


def _why(ending: Interrupted | ClusterLost) -> str:
    if isinstance(ending, ClusterLost):
        return sentence(str(ending))
    number = ending.signal_number
    return f"Stopped by {'Ctrl-C' if number == signal.SIGINT else signal.Signals(number).name}."
