"""The bundles from which nodes make a project's workspaces."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from ksect.jobs.patches.base import Staging
from ksect.jobs.shipping.bundle import Bundle, Item, disk_bytes, short_digest
from ksect.jobs.workspace.workspace import Layout
from ksect.orchestrator.staging.project import Project
from ksect.orchestrator.staging.sources import Ignore, Walker


@dataclass(frozen=True)
class StagedProject:
    layout: Layout
    bundles: list[Bundle]
    fingerprint: dict[str, str]  # by readable name
    workspace_bytes: int
    notes: list[str]


def stage(project: Project, scratch: Path, exclude: Sequence[Path] = ()) -> StagedProject:
    """Read and hash all that the workspaces of a checked project need.

    `scratch` must last as long as the run. `exclude` are other folders of ksect's own, which may
    lie in a source.
    """
    origins, ignore = project.origins(), Ignore(project.ignore)
    walker = Walker(origins, [*exclude, scratch])
    source = Bundle(_source_items(project, walker, ignore), may_grow=True)
    overlay = Bundle(_overlay_items(project, walker, ignore), may_grow=True)
    copied = [source, overlay] if project.overlay else [source]
    held = {entry.path for entry in source.entries}

    def is_ignored(path: str) -> bool:
        return path not in held and ignore.matches(path, is_folder=False)

    folders = {path: project.folder_of(path) for path in project.sources}
    listed = project.patches.stage(Staging(folders, project.ignore, is_ignored, scratch))
    objects = walker.git_objects
    bundles = chain(copied, listed.bundles, *objects.values())
    copied_bytes = sum(disk_bytes(entry.size) for each in copied for entry in each.entries)
    layout = Layout(
        patches=project.patches,
        layer=listed.layer,
        origins=origins,
        source=source.digest,
        overlay=overlay.digest if project.overlay else None,
        git_objects={path: [bundle.digest for bundle in each] for path, each in objects.items()},
    )
    return StagedProject(
        layout=layout,
        bundles=list({bundle.digest: bundle for bundle in bundles}.values()),
        fingerprint=_digests("source", source) | _digests("overlay", overlay) | listed.fingerprint,
        workspace_bytes=copied_bytes + listed.workspace_bytes,
        notes=[*listed.notes, *dict.fromkeys(walker.notes)],
    )


def _source_items(project: Project, walker: Walker, ignore: Ignore) -> Iterator[Item]:
    for source in project.sources:
        if source != project.patches.supplied_source:
            yield from walker.walk(os.path.realpath(source), project.folder_of(source), ignore)


def _overlay_items(project: Project, walker: Walker, ignore: Ignore) -> Iterator[Item]:
    for path in project.overlay:
        origin, place = project.overlay_place(path)
        # To name a folder that `ignore` matches is to ask for all of it.
        patterns = () if ignore.matches(place, is_folder=True) else project.ignore
        yield from walker.walk(origin, place, Ignore([*patterns, ".git"]))


def _digests(role: str, bundle: Bundle) -> dict[str, str]:
    return {
        f"{role} file {entry.path}": short_digest(f"{entry.kind} {entry.mode} {entry.content}")
        for entry in bundle.entries
        if entry.kind != "folder" and "/.git/" not in f"/{entry.path}"
    }
