"""Which patches `ksect test` applies."""

from pydantic import Field

from ksect.jobs import subsets
from ksect.jobs.errors import KsectError
from ksect.jobs.model import Settings
from ksect.jobs.patches.base import PatchList
from ksect.jobs.subsets import Subset


class Selection(Settings):
    """All patches, or those that `only`, `through` and `positions` name; less `without`."""

    only: list[str] = Field(default_factory=list)
    """Apply these patches."""
    through: str | None = None
    """Apply the list up to and including this patch."""
    positions: str | None = None
    """Apply the patches at these places in the list, counted from 1, such as `1-97,99`."""
    without: list[str] = Field(default_factory=list)
    """Leave these patches out."""

    def subset(self, patches: PatchList) -> Subset:
        chosen = subsets.subset_of(map(patches.resolve, self.only))
        if self.through is not None:
            chosen |= subsets.prefix(patches.resolve(self.through) + 1)
        if self.positions is not None:
            try:
                chosen |= subsets.decode(self.positions, len(patches.ids))
            except ValueError as error:
                raise KsectError(f"positions: {error}") from None
        if not self.only and self.through is None and self.positions is None:
            chosen = subsets.prefix(len(patches.ids))
        return chosen & ~subsets.subset_of(map(patches.resolve, self.without))
