"""The user's sources, overlay and patches, and where each lies in a workspace."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ksect.jobs.errors import KsectError
from ksect.jobs.files import why_not_a_folder
from ksect.jobs.patches.base import PatchList
from ksect.jobs.shipping.links import in_workspace


def check_sources(sources: Sequence[Path]) -> None:
    for source in sources:
        if cause := why_not_a_folder(source):
            raise KsectError(f"{source}: {cause}")


@dataclass(frozen=True)
class Project:
    sources: tuple[Path, ...]
    side_by_side: bool
    ignore: Sequence[str]
    overlay: Sequence[Path]
    patches: PatchList

    def check_source_names(self) -> None:
        seen: dict[str, Path] = {}
        for source in self.sources:
            if (folder := self.folder_of(source)) in seen:
                raise KsectError(
                    f"source: {seen[folder]} and {source} would both be {folder!r} in the workspace"
                )
            seen[folder] = source

    def folder_of(self, source: Path) -> str:
        return Path(os.path.abspath(source)).name if self.side_by_side else "."

    def origins(self) -> dict[str, str]:
        """Each source's folder in the workspace, by its path as given and then by its real one."""
        given = {os.path.abspath(source): self.folder_of(source) for source in self.sources}
        real = {os.path.realpath(source): self.folder_of(source) for source in self.sources}
        return {path: folder for path, folder in given.items() if path not in real} | real

    def overlay_place(self, path: Path) -> tuple[str, str]:
        """An overlay's real path on the driver, and its path in the workspace."""
        if not os.path.lexists(path):
            raise KsectError(f"overlay {path}: no such file or folder")
        origin = os.path.normpath(os.path.join(os.path.realpath(path.parent), path.name))
        place = in_workspace(origin, self.origins())
        if place is None:
            sources = ", ".join(map(str, self.sources))
            raise KsectError(f"overlay {path}: does not lie in the source ({sources})")
        if ".git" in place.split("/"):
            raise KsectError(f"overlay {path}: a workspace has a .git of its own")
        if place in self.origins().values():
            raise KsectError(f"overlay {path}: is a whole source, so it would undo every patch")
        return origin, place
