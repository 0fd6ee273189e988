"""`--dry-run`: what a request would take, without starting anything."""

import os
from pathlib import Path
from typing import Any

from ksect.jobs.errors import KsectError
from ksect.jobs.parity.registry import Check
from ksect.jobs.wording import counted
from ksect.orchestrator.cluster.connection import runs_privately
from ksect.orchestrator.config.job import Job, Request
from ksect.orchestrator.config.options import RunOptions
from ksect.orchestrator.config.resources import WORKERS_WITHOUT_DEVICE, asks_for_device
from ksect.orchestrator.results import PlannedJob, PlanResult
from ksect.orchestrator.search.protocol import Outcome, Problem
from ksect.orchestrator.search.start import start_search
from ksect.orchestrator.staging.inputs import Inputs, Loaded, load_all
from ksect.orchestrator.store.folder import check_out


def plan(request: Request, options: RunOptions) -> PlanResult:
    check_out(options.out)
    jobs = []
    for job, inputs in zip(request.jobs, load_all(request, options), strict=True):
        try:
            facts = _facts(job, inputs, request, options)
        except KsectError as error:
            if request.sweep is None:
                raise
            facts = {"detail": f"cannot run: {error}", "runnable": False}
        jobs.append(
            PlannedJob(name=job.name or job.kind, kind=job.kind, params=job.params, **facts)
        )
    return PlanResult(jobs=jobs, detail=f"{counted(len(jobs), 'job')}; nothing was started.")


def _facts(job: Job, inputs: Loaded, request: Request, options: RunOptions) -> dict[str, Any]:
    if isinstance(inputs, KsectError):
        raise inputs
    if inputs is None:
        assert isinstance(job.config, Check)
        for path in job.config.reads():
            if isinstance(path, Path) and not os.path.exists(path):
                raise KsectError(f"{path}: no such file or folder")
        return {"detail": f"reads {', '.join(map(str, job.config.reads()))}"}
    size, kind = len(inputs.patches.ids), inputs.patches.kind
    if inputs.selected is not None:
        trials = 2 if inputs.config.expect.uses_baseline and inputs.selected else 1
        detail = f"tests {inputs.selected.bit_count():,} of {size:,} patches ({kind})"
        return {"detail": detail, "patches": size, "trials": trials, "trial_times": 1}
    given = min(filter(None, [request.workers, inputs.config.workers]), default=None)
    workers = given or _likely_workers(inputs, options)
    problem = inputs.problem()
    trials, rounds = _rehearse(problem, workers)
    detail = (
        f"{size:,} patches ({kind}), {problem.strategy}, find {problem.find}, "
        f"{'' if given else 'if there are '}{workers} workers: for one culprit, expect "
        f"{'at least' if problem.flaky else 'about'} {trials} trials in {rounds} trial times"
    )
    counts = {"patches": size, "workers": workers, "trials": trials, "trial_times": rounds}
    return {"detail": detail} | counts


def _likely_workers(inputs: Inputs, options: RunOptions) -> int:
    resources = inputs.config.resources
    if not runs_privately(options.address) or asks_for_device(resources) or not resources["CPU"]:
        return WORKERS_WITHOUT_DEVICE
    fitting = int(len(os.sched_getaffinity(0)) / resources["CPU"])
    return max(1, min(fitting, WORKERS_WITHOUT_DEVICE))


def _rehearse(problem: Problem, workers: int) -> tuple[int, int]:
    """The trials and rounds that the real search takes to one made-up culprit."""
    search, culprit = start_search(problem), problem.size * 5 // 8
    trials = rounds = 0
    while not (step := search.plan([], workers)).done:
        trials, rounds = trials + len(step.start), rounds + 1
        for probe in step.start:
            bad = probe.subset >> culprit & 1
            search.record(
                Outcome(probe.subset, "bad", "exit") if bad else Outcome(probe.subset, "good")
            )
    return trials, rounds
