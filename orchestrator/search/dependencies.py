"""What the text of diffs says about which of them need which."""

from collections.abc import Mapping
from functools import cached_property

from ksect.jobs.subsets import Subset, positions, subset_of


class Dependencies:
    def __init__(self, requires: Mapping[int, tuple[int, ...]]) -> None:
        self._requires = requires  # costly on first use, so it is left alone until then
        self._with_needs: dict[Subset, Subset] = {}
        self._with_dependents: dict[Subset, Subset] = {}

    def with_needs(self, patches: Subset) -> Subset:
        """`patches` and all that they need in order to apply."""
        if patches not in self._with_needs:
            self._with_needs[patches] = _closure(patches, self._requires)
        return self._with_needs[patches]

    def with_dependents(self, patches: Subset) -> Subset:
        """`patches` and all that cannot apply without them."""
        if not self._required_by:
            return patches
        if patches not in self._with_dependents:
            self._with_dependents[patches] = _closure(patches, self._required_by)
        return self._with_dependents[patches]

    @cached_property
    def _required_by(self) -> dict[int, list[int]]:
        required_by: dict[int, list[int]] = {}
        for patch, needs in self._requires.items():
            for need in needs:
                required_by.setdefault(need, []).append(patch)
        return required_by


def _closure(patches: Subset, edges: Mapping[int, tuple[int, ...] | list[int]]) -> Subset:
    pending = positions(patches)
    reached = set(pending)
    while pending:
        for other in edges.get(pending.pop(), ()):
            if other not in reached:
                reached.add(other)
                pending.append(other)
    return subset_of(reached)
