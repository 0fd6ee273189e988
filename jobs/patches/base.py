"""What every kind of patch list can do."""

import difflib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import ClassVar

from ksect.jobs import limits
from ksect.jobs.errors import KsectError
from ksect.jobs.shipping.entry import short_digest
from ksect.jobs.subsets import Subset, ranges

_SHOWN_CHARACTERS = 64 * limits.KIB
_MOST_TO_COMPARE = 5000


class ApplyError(Exception):
    """A subset's patches do not apply. The message names the patch and the reason."""


class PatchList:
    kind: ClassVar[str]

    def __init__(self, pinned: str, ids: Sequence[str]) -> None:
        if not ids:
            raise KsectError(f"{pinned}: the patch list is empty")
        if len(ids) > limits.PATCHES:
            raise KsectError(f"{pinned}: more than the limit of {limits.PATCHES:,} patches")
        self.pinned = pinned  # where the list is, in words that will mean the same later
        self.ids = ids

    def requires(self) -> Mapping[int, tuple[int, ...]]:
        """For each patch, earlier ones without which it cannot apply. There may be more."""
        return {}

    def text(self, position: int) -> str:
        """The patch as a report shows it."""
        text = self._whole_text(position)
        if len(text) <= _SHOWN_CHARACTERS:
            return text
        shown = text[: text.rfind("\n", 0, _SHOWN_CHARACTERS) + 1 or _SHOWN_CHARACTERS]
        return f"{shown}[{len(text) - len(shown):,} more characters]\n"

    def names(self, subset: Subset) -> list[str]:
        return [name for run in ranges(subset) for name in self.ids[run.start : run.stop]]

    def write_subset(self, subset: Subset, folder: Path) -> Path:
        """Write the file that KSECT_SUBSET names."""
        path = folder / "subset.txt"
        lines = "".join(f"{name}\n" for name in self.names(subset))
        path.write_text(lines, encoding="utf-8", errors="surrogateescape")
        return path

    def resolve(self, name: str) -> int:
        """The position of the patch that a user means by `name`."""
        meant = [name] if name in self.ids else self._abbreviated_by(name)
        if len(meant) == 1:
            return self.ids.index(meant[0])
        if meant:
            raise KsectError(f"{self.pinned}: {name!r} could be {meant[0]!r} or {meant[1]!r}")
        close = [known for known in self.ids if name in known] or difflib.get_close_matches(
            name, self.ids[:_MOST_TO_COMPARE], n=1
        )
        hint = f"; did you mean {close[0]!r}?" if close else ""
        raise KsectError(f"{self.pinned}: no patch is called {name!r}{hint}")

    def fingerprint(self) -> dict[str, str]:
        """Digests, by readable name, of all that makes this list what it is."""
        return {"the patch list's ids and order": short_digest("\n".join(self.ids))}

    def _whole_text(self, position: int) -> str:
        return self.ids[position]

    def _abbreviated_by(self, name: str) -> list[str]:
        return []
