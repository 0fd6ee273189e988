"""How many of the workers each job gets: the free slots go to those that hold fewest."""

import heapq
from collections import Counter
from collections.abc import Sequence

from ksect.orchestrator.cluster.pool import Pool
from ksect.orchestrator.scheduling.trial_job import TrialJob


def refill(jobs: Sequence[TrialJob], pool: Pool) -> None:
    """Have the jobs queue probes, until no slot is free or no job wants one."""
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
