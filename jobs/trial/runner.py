"""Where one worker runs its trials, one after another."""

import os
from collections.abc import Mapping
from pathlib import Path

from ksect.jobs.errors import as_fault
from ksect.jobs.patches.base import ApplyError
from ksect.jobs.shipping.store import Store
from ksect.jobs.trial.command.environment import TrialEnvironment, TrialFolders
from ksect.jobs.trial.command.ports import reserved_port
from ksect.jobs.trial.command.redirect import Redirection
from ksect.jobs.trial.control import Control
from ksect.jobs.trial.diagnosis import raise_if_disk_is_full
from ksect.jobs.trial.expect.references import shipped_files
from ksect.jobs.trial.report import TrialReport
from ksect.jobs.trial.spec import JobSpec, TrialSpec
from ksect.jobs.trial.trial import Trial
from ksect.jobs.workspace.workspace import Workspace


class TrialRunner:
    def __init__(self, home: Path, store: Store, environment: Mapping[str, str]) -> None:
        """The bench owns `home`. `environment` is what commands inherit."""
        self._home = Path(os.path.realpath(home))
        self._store = store
        self._environment = dict(environment)
        self._folders = TrialFolders(self._home)
        self.workspace_root = self._home / "workspace"
        self._workspace = Workspace(self.workspace_root, store)

    def run(self, recipe: JobSpec, order: TrialSpec, folder: Path, control: Control) -> TrialReport:
        """Run one trial to its verdict, appending to files in `folder`.

        Raises Cancelled, a TrialFault, or KsectError for a config that can never work.
        """
        control.enter("preparing")
        try:
            folder.mkdir(parents=True, exist_ok=True)
            self._folders.create()
            try:
                report = self._run(recipe, order, folder, control)
            except OSError:
                raise_if_disk_is_full(self._home, folder)
                raise
            else:
                # Commands hide failed writes, so nothing that ends on a full disk is a verdict.
                raise_if_disk_is_full(self._home, folder)
            finally:
                self._folders.remove()
        except (OSError, MemoryError) as error:
            raise as_fault(error) from error
        return report.model_copy(update={"detail": self._portable(report.detail, folder)})

    def _run(
        self, recipe: JobSpec, order: TrialSpec, folder: Path, control: Control
    ) -> TrialReport:
        try:
            self._workspace.prepare(recipe.layout, order.subset)
        except ApplyError as error:
            return TrialReport(verdict="skip", failure="apply", detail=str(error))
        private = self._folders.private
        (private / "subset").mkdir()
        files = shipped_files(recipe.expect, recipe.expect_files, self._store, private)
        places = self._workspace.redirections(recipe.layout)
        with reserved_port() as port:
            surroundings = TrialEnvironment(
                base=self._environment,
                test=recipe.test,
                workspace=self.workspace_root,
                folders=self._folders,
                redirection=Redirection(str(self._home), places),
                name=order.name,
                subset_file=recipe.layout.patches.write_subset(order.subset, private / "subset"),
                port=port,
                threads=recipe.threads,
            )
            return Trial(recipe, order, surroundings, files, folder, control).run()

    def _portable(self, detail: str, folder: Path) -> str:
        """Without this node's folders, which mean nothing to the reader, and safe for JSON."""
        detail = detail.replace(f"{self.workspace_root}/", "").replace(f"{folder}/", "")
        return detail.encode(errors="replace").decode()
