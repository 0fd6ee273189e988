"""Dependencies between diffs that their text proves.

A diff cannot apply unless the files and lines that it starts from are there. Where the source
lacks one and exactly one earlier patch brings it, the diff needs that patch. All else is left to
trials: a wrong claim could hide a culprit, while a missed one only costs time.
"""

from collections.abc import Iterable
from enum import Enum

from ksect.jobs.patches.diffs.placement import SourceFiles
from ksect.jobs.patches.diffs.unified import FileDiff, Hunk

_ANYONE = -1  # the source has it, or more than one patch brings it


class _State(Enum):
    PRESENT = 1
    ABSENT = 2
    UNKNOWN_LINES = 3


# For one path: the patch that brings each line or state.
_Bringers = dict[bytes | _State, int]


def find_requires(
    patches: Iterable[list[FileDiff]], files: SourceFiles, fuzzy: bool
) -> dict[int, tuple[int, ...]]:
    known: dict[str, _Bringers] = {}
    requires = {}
    for position, diffs in enumerate(patches):
        needed = set()
        for diff in diffs:
            for path in diff.paths:
                if path not in known:
                    known[path] = _in_source(files, path)
            needed |= _needed(diff, known, fuzzy)
            _note_changes(diff, position, known)
        if needed := needed - {_ANYONE, position}:
            requires[position] = tuple(sorted(needed))
    return requires


def _in_source(files: SourceFiles, path: str) -> _Bringers:
    if files.find(path) is None:
        return {_State.ABSENT: _ANYONE}
    content = files.read(path)
    if content is None or b"\0" in content:
        return dict.fromkeys(_State, _ANYONE)
    return dict.fromkeys([_State.PRESENT, *map(bytes.rstrip, content.split(b"\n"))], _ANYONE)


def _may_create(diff: FileDiff) -> bool:
    """A plain diff that only adds lines makes its file if that is not there."""
    return not diff.old or not (diff.is_git or any(hunk.side(b"-") for hunk in diff.hunks))


def _needed(diff: FileDiff, known: dict[str, _Bringers], fuzzy: bool) -> set[int]:
    if diff.old is None:
        return {known[diff.paths[0]].get(_State.ABSENT, _ANYONE)}
    bringers = known[diff.old]
    wanted: list[bytes | _State] = [] if _may_create(diff) else [_State.PRESENT]
    if _State.UNKNOWN_LINES not in bringers:
        wanted += (line.rstrip() for hunk in diff.hunks for line in _matched_lines(hunk, fuzzy))
    return {bringers.get(each, _ANYONE) for each in wanted}


def _matched_lines(hunk: Hunk, fuzzy: bool) -> list[bytes]:
    changed = [index for index, line in enumerate(hunk.lines) if line[:1] in b"+-"]
    lines = hunk.lines
    if fuzzy and changed:  # all but one line of context on each side may differ
        lines = lines[max(changed[0] - 1, 0) : changed[-1] + 2]
    return [line[1:] for line in lines if line[:1] in b" -"]


def _note_changes(diff: FileDiff, position: int, known: dict[str, _Bringers]) -> None:
    def bring(path: str, what: bytes | _State, bringer: int = position) -> None:
        if known[path].setdefault(what, bringer) != bringer:
            known[path][what] = _ANYONE

    if diff.old and (diff.new is None or diff.move == "rename"):
        bring(diff.old, _State.ABSENT)
    if diff.new is None:
        return
    if diff.move or _may_create(diff):
        bring(diff.new, _State.PRESENT)
    if diff.old and diff.move:
        for what, bringer in list(known[diff.old].items()):
            if what not in (_State.PRESENT, _State.ABSENT):
                bring(diff.new, what, bringer)
    if diff.binary:
        bring(diff.new, _State.UNKNOWN_LINES)
    for hunk in diff.hunks:
        for line in hunk.lines:
            if line.startswith(b"+"):
                bring(diff.new, line[1:].rstrip())
