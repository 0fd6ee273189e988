"""Diffs on their way to a workspace: made ready on the driver, applied on a node."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from ksect.jobs.patches.base import ApplyError, Layer, WorkTree
from ksect.jobs.patches.diffs.unified import FileDiff
from ksect.jobs.patches.git import GitError, git
from ksect.jobs.shipping.links import retarget_in_place
from ksect.jobs.subsets import Subset, positions

_STEPS_PER_PROCESS = 500


class Step(NamedTuple):
    """One input of `git apply`. A patch has several if it holds several commits."""

    file: str  # in the bundle of diffs
    patch: str
    options: tuple[str, ...]
    changes: int  # how many files git reports once it has applied the step
    paths: tuple[str, ...]
    has_link: bool


@dataclass(frozen=True)
class DiffLayer(Layer):
    bundle: str  # the digest of the steps' files
    steps: Sequence[Sequence[Step]]  # of each patch

    def apply(self, tree: WorkTree, subset: Subset) -> None:
        steps = [step for position in positions(subset) for step in self.steps[position]]
        tree.patched.update(path for step in steps for path in step.paths)
        _apply_steps(steps, tree.store.path(self.bundle), tree.root)
        for path in {path for step in steps if step.has_link for path in step.paths}:
            retarget_in_place(str(tree.root), path, tree.origins)


def steps_of(
    position: int, patch: str, diffs: list[FileDiff], fuzzy: bool
) -> Iterator[tuple[Step, bytes]]:
    for number, commit in enumerate(_commits(diffs)):
        options: tuple[str, ...] = ("-C1",) if fuzzy else ()
        hunks = [hunk for diff in commit if diff.old and diff.new for hunk in diff.hunks]
        if hunks and not any(line.startswith(b" ") for hunk in hunks for line in hunk.lines):
            options += ("--unidiff-zero",)
        paths = tuple({path: None for diff in commit for path in diff.paths})
        has_link = any("120000" in (diff.old_mode, diff.new_mode) for diff in commit)
        step = Step(f"{position}.{number}", patch, options, len(commit), paths, has_link)
        yield step, b"".join(diff.written() for diff in commit)


def _apply_steps(steps: Sequence[Step], folder: Path, root: Path) -> None:
    """Apply the diffs in `folder` to `root`, many to a process."""
    for batch in _batches(steps):
        options = ["--apply", "--numstat", "-p1", "--whitespace=nowarn", *batch[0].options]
        try:
            git(None, "apply", *options, *(f"{folder}/{s.file}" for s in batch), work_tree=root)
        except GitError as error:
            error.raise_if_fault(root)
            reported = error.output.count(b"\n")
            for step in batch:
                reported -= step.changes
                if reported < 0:
                    break
            raise ApplyError(f"{step.patch} does not apply: {error}") from None


def _commits(diffs: list[FileDiff]) -> Iterator[list[FileDiff]]:
    """Within one input, git cannot change a file and then move or delete it."""
    commit: list[FileDiff] = []
    written: set[str | None] = set()
    for diff in diffs:
        if commit and (diff.starts_commit or (diff.old and not diff.move and diff.old in written)):
            yield commit
            commit, written = [], set()
        commit.append(diff)
        written.add(diff.new)
    if commit:
        yield commit


def _batches(steps: Sequence[Step]) -> Iterator[list[Step]]:
    for _, alike in groupby(steps, lambda step: step.options):
        batch: list[Step] = []
        for step in alike:
            batch.append(step)
            # git remembers a link for the rest of the process, even once it is gone.
            if step.has_link or len(batch) == _STEPS_PER_PROCESS:
                yield batch
                batch = []
        if batch:
            yield batch
