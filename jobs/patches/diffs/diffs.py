"""A folder or glob of diff files, which ksect applies."""

import glob
import os
import re
import shutil
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import ClassVar

from ksect.jobs.errors import KsectError
from ksect.jobs.files import natural_order, reading
from ksect.jobs.patches.base import PatchList, StagedList, Staging
from ksect.jobs.patches.diffs.apply import DiffLayer, steps_of
from ksect.jobs.patches.diffs.placement import Placer, SourceFiles
from ksect.jobs.patches.diffs.requires import find_requires
from ksect.jobs.patches.diffs.unified import FileDiff, MalformedDiff, parse
from ksect.jobs.shipping.bundle import Bundle, bytes_item, short_digest
from ksect.jobs.text import read_bytes

# A longer list loads at once, and the rest of it is checked before it is shipped.
_CHECKED_ON_LOADING = 250
_FIRST_HEADER = re.compile(rb"^(?:diff --git |\+\+\+ ).*", re.MULTILINE)
# What tools write for a commit or a patch that changes nothing.
_ONLY_A_HEADER = re.compile(
    rb"From [0-9a-f]{40}|commit [0-9a-f]{40}|(?:From|Subject|Description|Author): "
)


class DiffList(PatchList):
    kind = "diffs"
    takes_glob = True
    suffixes = (".patch", ".diff")
    fuzzy: ClassVar[bool] = False  # whether a hunk's outer context may differ

    def __init__(
        self, where: str, ids: Sequence[str], folders: Sequence[str], sources: Sequence[Path]
    ) -> None:
        super().__init__(where, ids)
        self._folders = folders  # of each patch
        self._sources = tuple(sources)
        # A file that is no diff is refused before anything starts.
        for _ in islice(self._changes(self._source_files()), _CHECKED_ON_LOADING):
            pass

    @classmethod
    def load(cls, where: str, sources: Sequence[Path]) -> "DiffList":
        return cls(where, *_names_and_folders(where), sources)

    @classmethod
    def recognizes(cls, path: Path) -> bool:
        is_glob = glob.has_magic(str(path)) and not os.path.exists(path)
        return is_glob or os.path.isdir(path) or super().recognizes(path)

    def check_programs(self) -> None:
        if not shutil.which("git"):
            raise KsectError(f"{self.pinned}: git applies diffs, and it is not on PATH")

    def stage(self, staging: Staging) -> StagedList:
        files = SourceFiles(self._sources, side_by_side="." not in staging.folders.values())
        digests, items, steps, notes = {}, [], [], []
        for position, diffs in enumerate(self._changes(files)):
            name = self.ids[position]
            for old in (diff.old for diff in diffs):
                if old and staging.is_ignored(old) and files.find(old):
                    raise KsectError(f"{self.path(position)}: changes {old}, which `ignore` omits")
            kept = [diff for diff in diffs if "160000" not in (diff.old_mode, diff.new_mode)]
            if len(kept) < len(diffs):
                notes.append(f"{name} moves a submodule, which only a git range can do.")
            made = list(steps_of(position, name, kept, self.fuzzy))
            steps.append(tuple(step for step, _ in made))
            items += [bytes_item(step.file, text) for step, text in made]
            digests[f"patch {name}"] = short_digest(b"".join(text for _, text in made))
        bundle = Bundle(items)
        digests |= super().stage(staging).fingerprint
        return StagedList(digests, DiffLayer(bundle.digest, steps), [bundle], bundle.size, notes)

    def path(self, position: int) -> Path:
        return Path(self._folders[position], self.ids[position])

    def requires(self) -> Mapping[int, tuple[int, ...]]:
        files = self._source_files()
        return find_requires(self._changes(files), files, self.fuzzy)

    def _changes(self, files: SourceFiles) -> Iterator[list[FileDiff]]:
        """What each patch does, by paths in the workspace."""
        placer = Placer(files)
        for position in range(len(self.ids)):
            yield placer.place(str(self.path(position)), *self._read(position))

    def _source_files(self) -> SourceFiles:
        return SourceFiles(self._sources, side_by_side=len(self._sources) > 1)

    def _read(self, position: int) -> tuple[list[FileDiff], int | None]:
        """A patch, and how many folders to strip from its names if the list says so."""
        return read_diff(self.path(position)), None

    def _whole_text(self, position: int) -> str:
        return _as_first_written(self.path(position)).decode(errors="replace")

    def _abbreviated_by(self, name: str) -> list[str]:
        return [known for known in self.ids if os.path.basename(known) == os.path.basename(name)]


def _names_and_folders(where: str) -> tuple[list[str], list[str]]:
    if os.path.isdir(where):
        with reading(where):
            names = [name for name in os.listdir(where) if _is_patch(name)]
        if not names:
            raise KsectError(f"{where}: the patch list is empty: no .patch or .diff file is there")
        return sorted(names, key=natural_order), [where] * len(names)
    paths = sorted(_matches(where), key=natural_order)
    seen: dict[str, str] = {}
    for path in paths:
        if seen.setdefault(name := os.path.basename(path), path) != path:
            raise KsectError(f"{where}: duplicate id {name!r}: {seen[name]} and {path}")
    return list(map(os.path.basename, paths)), list(map(os.path.dirname, paths))


def read_diff(path: Path) -> list[FileDiff]:
    data = _as_first_written(path)
    try:
        diffs = parse(data)
    except MalformedDiff as error:
        raise KsectError(f"{path}:{error.line}: the diff {error}") from None
    if not diffs and not _ONLY_A_HEADER.match(data) and re.sub(rb"(?m)^#.*", b"", data).strip():
        advice = "; make it with --no-color" if b"\x1b[" in data else "; make it with `diff -u`"
        raise KsectError(f"{path}: is not a unified diff: it has no ---, +++ and @@ lines{advice}")
    return diffs


def _as_first_written(path: Path) -> bytes:
    """A diff without the encoding and line ends that saving it on Windows adds.

    It stays bytes, because the files that it changes may be in any encoding.
    """
    if path.exists() and not path.is_file() and not path.is_dir():
        raise KsectError(f"{path}: is not a regular file")
    data = read_bytes(path)
    if b"\n" not in data:
        return data.replace(b"\r", b"\n")
    # In a diff of CRLF files only the hunks have CRs, and those must stay.
    if (header := _FIRST_HEADER.search(data)) and header[0].endswith(b"\r"):
        return data.replace(b"\r\n", b"\n")
    return data


def _matches(where: str) -> list[str]:
    if os.path.exists(where):
        return [where]
    # The folders above the pattern may have brackets in their names.
    folder = next(parent for parent in Path(where).parents if os.path.isdir(parent))
    pattern = os.path.join(glob.escape(str(folder)), Path(where).relative_to(folder))
    paths = glob.glob(pattern, recursive=True)
    if not paths:
        cause = "no file matches" if glob.has_magic(where) else "no such file or folder"
        raise KsectError(f"{where}: {cause}")
    return [path for path in paths if _is_patch(os.path.basename(path))] or [
        path for path in paths if os.path.isfile(path) and not path.endswith(DiffList.suffixes)
    ]


def _is_patch(name: str) -> bool:
    return (
        name.lower().endswith(DiffList.suffixes)
        and not name.startswith(".")
        and not name.endswith("0000-cover-letter.patch")
    )
