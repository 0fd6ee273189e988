"""What the driver tells a node about a job's workspaces."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ksect.jobs.patches.base import Layer, PatchList


@dataclass(frozen=True)
class Layout:
    """How to make a job's workspaces from the bundles in a store, which it names by digest."""

    patches: PatchList
    layer: Layer  # applies them
    origins: Mapping[str, str]  # each source's path on the driver -> its folder in the workspace
    source: str
    overlay: str | None
    # For each .git that came with the source: the bundles that hold its objects.
    git_objects: Mapping[str, Sequence[str]]
