"""A kind of list that ksect does not have: each line, `OLD NEW`, renames a file."""

from dataclasses import dataclass
from pathlib import Path

from ksect.jobs.patches.base import ApplyError, Layer, PatchList, StagedList
from ksect.jobs.shipping.bundle import bundle_of
from ksect.jobs.subsets import positions


@dataclass(frozen=True)
class RenameLayer(Layer):
    bundle: str
    name: str

    def apply(self, tree, subset):
        lines = (tree.store.path(self.bundle) / self.name).read_text().splitlines()
        for position in positions(subset):
            old, new = lines[position].split()
            if not (tree.root / old).exists():
                raise ApplyError(f"there is no {old}")
            (tree.root / old).rename(tree.root / new)


class Renames(PatchList):
    kind = "renames"
    suffixes = (".mv",)

    @classmethod
    def load(cls, where, sources):
        return cls(where, Path(where).read_text().splitlines())

    def stage(self, staging):
        bundle = bundle_of(Path(self.pinned))
        layer = RenameLayer(bundle.digest, Path(self.pinned).name)
        return StagedList({"the renames": bundle.digest}, layer, [bundle])
