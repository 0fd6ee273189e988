"""One parity check. Without an address it runs in this process, and pays for no Ray start."""

import os

from ksect.jobs.errors import KsectError
from ksect.jobs.model import Result
from ksect.jobs.parity.registry import Check
from ksect.orchestrator.config.job import Request
from ksect.orchestrator.config.options import RunOptions
from ksect.orchestrator.report.progress import Watcher
from ksect.orchestrator.store.folder import check_out, new_folder
from ksect.orchestrator.store.results import header_of, save_result
from ksect.orchestrator.store.secrets import secrets_of


def run_check(request: Request, options: RunOptions, watcher: Watcher, save: bool) -> Result:
    [job] = request.jobs
    check = job.config
    assert isinstance(check, Check)
    check_out(options.out)
    refuse_unwritable_plot(check)
    if options.address:
        from ksect.orchestrator.cluster.cluster import open_cluster

        with open_cluster(options, watcher) as cluster:
            result = cluster.check_runner(request.workers).run(check)
    else:
        result = check.run()
    draw_plot(check, result)
    if not save:
        return result
    try:
        with new_folder(options.out, job.kind, header_of(request)) as folder:
            return save_result(result, folder, secrets_of([job]))
    except KsectError as error:
        if options.out:
            raise
        watcher.warn(f"no run folder is kept: {error}")  # the answer is worth more
        return result


def refuse_unwritable_plot(check: Check) -> None:
    """Before the work, which may take an hour."""
    if not (plot := check.plot_file):
        return
    nearest = next(path for path in (plot, *plot.parents) if os.path.exists(path))
    if nearest == plot and plot.is_dir():
        raise KsectError(f"{plot}: cannot be written: it is a folder")
    if nearest != plot and not nearest.is_dir():
        raise KsectError(f"{plot}: cannot be written: {nearest} is not a folder")
    if not os.access(nearest, os.W_OK):
        raise KsectError(f"{plot}: cannot be written: {nearest} is read-only")


def draw_plot(check: Check, result: Result) -> None:
    if check.plot_file:
        from ksect.orchestrator.report.plot import save_plot

        save_plot(result, check.plot_file)
