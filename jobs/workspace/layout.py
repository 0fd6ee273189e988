"""What the driver tells a node about a job's workspaces."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ksect.jobs.patches.base import PatchList
from ksect.jobs.patches.diffs.apply import Step


class Module(NamedTuple):
    """What the private .git of the repository, or of a submodule, needs beside the objects."""

    tags: bytes
    shallow: bytes
    lacking: frozenset[str]  # commits that the range names and the user's clone has not


@dataclass(frozen=True)
class PackedCommits:
    objects: str  # the digest of a bundle that serves as an object folder
    folder: str  # of the repository in the workspace
    modules: Mapping[str, Module]  # by their folders in the workspace
    ignore: tuple[str, ...]


@dataclass(frozen=True)
class Layout:
    """How to make a job's workspaces from the bundles in a store, which it names by digest."""

    patches: PatchList
    origins: Mapping[str, str]  # each source's path on the driver -> its folder in the workspace
    source: str
    overlay: str | None = None
    diffs: str | None = None
    steps: Sequence[Sequence[Step]] = ()  # for each diff
    packed_commits: PackedCommits | None = None  # for a git range
    # For each .git that came with the source: the bundles that hold its objects.
    git_objects: Mapping[str, Sequence[str]] = field(default_factory=dict)
