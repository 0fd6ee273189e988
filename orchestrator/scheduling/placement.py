"""How many of the workers each job gets, and which worker each queued probe."""

import heapq
from collections import Counter
from collections.abc import Collection, Sequence
from typing import NamedTuple

from ksect.jobs.subsets import Subset
from ksect.orchestrator.cluster.pool import Pool
from ksect.orchestrator.cluster.worker import Worker
from ksect.orchestrator.scheduling.trial_job import TrialJob
from ksect.orchestrator.search.protocol import Probe


class Claim(NamedTuple):
    job: TrialJob
    probe: Probe
    worker: Worker  # it may still be starting
    node: str


def refill(jobs: Sequence[TrialJob], pool: Pool) -> None:
    """Have the jobs queue probes for the free slots, which go to those that hold fewest."""
    free = pool.limit - sum(job.held for job in jobs)
    room: dict[str, int] = {}  # by resources, which jobs compete for
    for job in jobs:
        if job.staged.resources_key not in room:
            room[job.staged.resources_key] = pool.capacity(job.config.resources)
        room[job.staged.resources_key] -= job.held
    # A job that leaves part of its grant unused drops out, and the others share that part.
    while free > 0 and (grants := _deal(jobs, pool, free, dict(room))):
        jobs = [job for job in jobs if job not in grants]
        for job, grant in grants.items():
            # A job that waits for outcomes moments away keeps its share.
            waits = job.refill_delay()
            used = grant if waits else job.refill(grant)
            free -= used
            room[job.staged.resources_key] -= used
            jobs += [] if waits else [job]


def _deal(
    jobs: Sequence[TrialJob], pool: Pool, free: int, room: dict[str, int]
) -> Counter[TrialJob]:
    grants: Counter[TrialJob] = Counter()
    demands = [job.demand(len(pool.usable(job.config.resources))) for job in jobs]
    turns = sorted((job.held, index) for index, job in enumerate(jobs))
    while free and turns:
        held, index = heapq.heappop(turns)
        job, key = jobs[index], jobs[index].staged.resources_key
        if room[key] > 0 and grants[job] < demands[index]:
            grants[job] += 1
            free, room[key] = free - 1, room[key] - 1
            heapq.heappush(turns, (held + 1, index))
    return grants


def place(jobs: Sequence[TrialJob], pool: Pool) -> list[Claim]:
    """A probe that finds no worker stays queued. Claims hold only until the next call."""
    claims: list[Claim] = []
    for job in (job for job in jobs if job.queued and not job.faults.paused):
        nodes = {node.name for node in pool.usable(job.config.resources)}
        # The baseline chooses first, then the probes that cannot go everywhere.
        for probe in sorted(
            job.queued, key=lambda p: (p.subset != 0, not _nodes_to_avoid(job, p.subset, nodes, []))
        ):
            avoid = _nodes_to_avoid(job, probe.subset, nodes, claims) | _taken(job, jobs, claims)
            if worker := pool.claim(job.config.resources, avoid, {c.worker for c in claims}):
                claims.append(Claim(job, probe, worker, pool.name_of(worker)))
            elif len(running := job.running) == len(job.started) and (  # no worker is coming free
                blocker := job.baseline.blocker(probe, running)
            ):
                job.started[blocker].worker.cancel()
    return claims


def _nodes_to_avoid(
    job: TrialJob, subset: Subset, nodes: Collection[str], claims: Sequence[Claim]
) -> set[str]:
    """A repeat goes to another node, since a hardware fault can look like a test failure."""
    seen = {entry.record.node for entry in job.journal.of(subset)}
    seen |= {job.started[trial].record.node for trial in job.running if trial.spec.subset == subset}
    seen |= {claim.node for claim in claims if claim.job is job and claim.probe.subset == subset}
    faulty = job.faults.nodes_of(subset)
    choices = [seen | faulty, seen, faulty] if len(seen) == 1 else [faulty]
    return next((avoid for avoid in choices if set(nodes) - avoid), set())


def _taken(job: TrialJob, jobs: Sequence[TrialJob], claims: Sequence[Claim]) -> set[str]:
    """A test with a fixed port shares its node with no other trial."""
    rivals = {other for other in jobs if job.faults.exclusive or other.faults.exclusive}
    return {claim.node for claim in claims if claim.job in rivals} | {
        started.record.node
        for other in rivals
        for trial, started in other.started.items()
        if trial.phase != "waiting"
    }
