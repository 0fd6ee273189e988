"""The bundles from which nodes make a project's workspaces."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from ksect.jobs.errors import KsectError
from ksect.jobs.patches.diffs.apply import steps_of
from ksect.jobs.patches.diffs.diffs import DiffList
from ksect.jobs.patches.diffs.placement import SourceFiles
from ksect.jobs.patches.diffs.unified import FileDiff
from ksect.jobs.patches.gitrange.commits import GitRange
from ksect.jobs.patches.gitrange.pack import PackedRange, disk_bytes
from ksect.jobs.shipping.bundle import Bundle, Item, bytes_item
from ksect.jobs.shipping.entry import short_digest
from ksect.jobs.workspace.layout import Layout
from ksect.orchestrator.staging.project import Project
from ksect.orchestrator.staging.sources import Ignore, Walker


@dataclass
class Staged:
    layout: Layout
    bundles: list[Bundle] = field(default_factory=list)
    fingerprint: dict[str, str] = field(default_factory=dict)  # by readable name
    workspace_bytes: int = 0
    notes: list[str] = field(default_factory=list)


def stage(project: Project, scratch: Path, exclude: Sequence[Path] = ()) -> Staged:
    """Read and hash all that a job's workspaces need. `scratch` must last as long as the run.

    `exclude` are other folders of ksect's own, which may lie in a source.
    """
    project.check()
    patches, origins = project.patches, project.origins()
    walker = Walker(origins, [*exclude, scratch])
    source = Bundle(_source_items(project, walker), may_grow=True)
    staged = Staged(Layout(patches, origins, source.digest))
    _add_files(staged, "source", source)
    if project.overlay:
        overlay = Bundle(_overlay_items(project, walker), may_grow=True)
        staged.layout = replace(staged.layout, overlay=overlay.digest)
        _add_files(staged, "overlay", overlay)
    if isinstance(patches, DiffList):
        _add_diffs(staged, project, patches, source)
    if isinstance(patches, GitRange):
        _add_commits(staged, project, patches, scratch)
    _add_git_objects(staged, walker.git_objects)
    staged.fingerprint |= patches.fingerprint()
    staged.notes += dict.fromkeys(walker.notes)
    return staged


def _source_items(project: Project, walker: Walker) -> Iterator[Item]:
    ignore, patches = Ignore(project.ignore), project.patches
    for source in project.sources:
        if not (isinstance(patches, GitRange) and source == patches.source):
            yield from walker.walk(os.path.realpath(source), project.folder_of(source), ignore)


def _overlay_items(project: Project, walker: Walker) -> Iterator[Item]:
    ignore = Ignore(project.ignore)
    for path in project.overlay:
        origin, place = project.overlay_place(path)
        # To name a folder that `ignore` matches is to ask for all of it.
        patterns = () if ignore.matches(place, is_folder=True) else project.ignore
        yield from walker.walk(origin, place, Ignore([*patterns, ".git"]))


def _add_files(staged: Staged, role: str, bundle: Bundle) -> None:
    staged.bundles.append(bundle)
    staged.workspace_bytes += sum(disk_bytes(entry.size) for entry in bundle.entries)
    for path, digest in bundle.listing().items():
        if "/.git/" not in f"/{path}":
            staged.fingerprint[f"{role} file {path}"] = digest


def _add_diffs(staged: Staged, project: Project, patches: DiffList, source: Bundle) -> None:
    files = SourceFiles(project.sources, project.side_by_side)
    held = {entry.path for entry in source.entries}
    ignore = Ignore(project.ignore)
    items, steps = [], []
    for position, diffs in enumerate(patches.changes(files)):
        name = patches.ids[position]
        for old in (diff.old for diff in diffs if diff.old and diff.old not in held):
            if ignore.matches(old, is_folder=False) and files.find(old):
                raise KsectError(f"{patches.path(position)}: changes {old}, which `ignore` omits")
        if any(map(_moves_submodule, diffs)):
            staged.notes.append(f"{name} moves a submodule, which only a git range can do.")
            diffs = [diff for diff in diffs if not _moves_submodule(diff)]
        made = list(steps_of(position, name, diffs, patches.fuzzy))
        steps.append(tuple(step for step, _ in made))
        items += [bytes_item(step.file, text) for step, text in made]
        staged.fingerprint[f"patch {name}"] = short_digest(b"".join(text for _, text in made))
    bundle = Bundle(items)
    staged.bundles.append(bundle)
    staged.workspace_bytes += bundle.size
    staged.layout = replace(staged.layout, diffs=bundle.digest, steps=steps)


def _moves_submodule(diff: FileDiff) -> bool:
    return "160000" in (diff.old_mode, diff.new_mode)


def _add_commits(staged: Staged, project: Project, commits: GitRange, scratch: Path) -> None:
    packed = PackedRange(commits, project.folder_of(commits.source), project.ignore, scratch)
    staged.bundles.append(packed.bundle)
    staged.workspace_bytes += packed.workspace_bytes
    staged.notes += packed.notes
    staged.layout = replace(staged.layout, packed_commits=packed.commits)
    staged.fingerprint["`ignore`"] = short_digest("\n".join(project.ignore))


def _add_git_objects(staged: Staged, git_objects: dict[str, list[Bundle]]) -> None:
    digests = {path: [bundle.digest for bundle in each] for path, each in git_objects.items()}
    bundles = [*staged.bundles, *(bundle for each in git_objects.values() for bundle in each)]
    staged.bundles = list({bundle.digest: bundle for bundle in bundles}.values())
    staged.layout = replace(staged.layout, git_objects=digests)
