"""One parity check. Without an address it runs in this process, and pays for no Ray start."""

from ksect.jobs.errors import KsectError
from ksect.jobs.files import check_writable
from ksect.jobs.model import Result
from ksect.jobs.parity.check import Check
from ksect.orchestrator.config.job import Request, RunOptions
from ksect.orchestrator.report.files import draw_plot, save_with_reports
from ksect.orchestrator.report.progress import Watcher
from ksect.orchestrator.store.folder import check_out, new_folder
from ksect.orchestrator.store.request import header_of
from ksect.orchestrator.store.secrets import secrets_of


def run_check(request: Request, options: RunOptions, watcher: Watcher, save: bool) -> Result:
    [job] = request.jobs
    check = job.config
    assert isinstance(check, Check)
    check_out(options.out)
    check_writable(check.plot_file)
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
            return save_with_reports(result, folder, secrets_of([job]))
    except KsectError as error:
        if options.out:
            raise
        watcher.warn(f"no run folder is kept: {error}")  # the answer is worth more
        return result
