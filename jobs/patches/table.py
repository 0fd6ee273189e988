"""The kinds of patch list, and how a path shows its kind."""

import glob
import os
from collections.abc import Callable, Sequence
from pathlib import Path

from ksect.jobs.errors import KsectError
from ksect.jobs.patches.base import PatchList
from ksect.jobs.patches.diffs.diffs import SUFFIXES, load_diffs
from ksect.jobs.patches.diffs.series import load_series
from ksect.jobs.patches.gitrange.commits import load_git_range
from ksect.jobs.patches.manifest import load_manifest
from ksect.jobs.patches.textlist import load_text_list

LOADERS: dict[str, Callable[[str, Sequence[Path]], PatchList]] = {
    "diffs": load_diffs,
    "series": load_series,
    "manifest": load_manifest,
    "list": load_text_list,
    "git": load_git_range,
}
_KIND_BY_SUFFIX = {".json": "manifest", ".txt": "list", ".series": "series"} | dict.fromkeys(
    SUFFIXES, "diffs"
)


def load_patches(kind: str | None, where: str, sources: Sequence[Path]) -> PatchList:
    """`where` is an absolute path or glob, or GOOD..BAD."""
    return LOADERS[kind or _kind_of(where)](where, sources)


def _kind_of(where: str) -> str:
    path = Path(where)
    if os.path.isdir(path):
        return "series" if os.path.isfile(path / "series") else "diffs"
    if not os.path.exists(path):
        if glob.has_magic(where) and path.suffix.lower() not in (".json", ".txt"):
            return "diffs"
        advice = "; a commit range is given as `git: GOOD..BAD`, or --git"
        raise KsectError(f"{where}: no such file or folder{advice if '..' in path.name else ''}")
    if path.name == "series":
        return "series"
    if kind := _KIND_BY_SUFFIX.get(path.suffix.lower()):
        return kind
    raise KsectError(
        f"{where}: the name does not show what kind of patch list this is; "
        "give it as {diffs: PATH}, {series: PATH}, {manifest: PATH} or {list: PATH}"
    )
