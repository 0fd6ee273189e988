"""What the text of diffs says about which of them need which."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import cache, cached_property

from ksect.jobs.subsets import Subset, positions, subset_of


class Dependencies:
    def __init__(self, requires: Callable[[], Mapping[int, tuple[int, ...]]]) -> None:
        self._requires = cache(requires)  # it reads every diff, so it is left alone until needed
        self._with_prerequisites = cache(lambda patches: _closure(patches, self._requires()))
        self._with_dependents = cache(lambda patches: _closure(patches, self._required_by))

    def with_prerequisites(self, patches: Subset) -> Subset:
        """`patches` and all that they need in order to apply."""
        return self._with_prerequisites(patches)

    def with_dependents(self, patches: Subset) -> Subset:
        """`patches` and all that cannot apply without them."""
        return self._with_dependents(patches) if self._required_by else patches

    @cached_property
    def _required_by(self) -> dict[int, list[int]]:
        required_by = defaultdict(list)
        for patch, prerequisites in self._requires().items():
            for prerequisite in prerequisites:
                required_by[prerequisite].append(patch)
        return required_by


def _closure(patches: Subset, edges: Mapping[int, Sequence[int]]) -> Subset:
    pending = positions(patches)
    reached = set(pending)
    # Invariant: every edge from a reached patch that is not pending leads to a reached patch.
    while pending:
        for other in edges.get(pending.pop(), ()):
            if other not in reached:
                reached.add(other)
                pending.append(other)
    return subset_of(reached)
