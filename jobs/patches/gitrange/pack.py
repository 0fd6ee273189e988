"""What nodes get of a range's repository and submodules. Nothing here writes to those."""

import os
import re
import tempfile
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

from ksect.jobs.patches.git import git, skeleton, write_files
from ksect.jobs.patches.gitrange.checkout import Module
from ksect.jobs.patches.repository import Repository
from ksect.jobs.shipping.bundle import disk_bytes

_SUBMODULE = re.compile(rb"(?:^|\0)160000 commit (\w+)\t([^\0]*)")
_CHANGED_SUBMODULE = re.compile(rb":\d+ 160000 \w+ (\w+) \w\0([^\0]*)")


class Packer:
    """Packs the files of a range's commits, and of older history only the commits and tags."""

    def __init__(self, scratch: Path) -> None:
        scratch.mkdir(parents=True, exist_ok=True)
        self._scratch = Path(tempfile.mkdtemp(prefix="git-", dir=scratch)).absolute()
        self.objects = self._scratch / "objects"
        (self.objects / "pack").mkdir(parents=True)
        self.modules: dict[str, Module] = {}
        self.notes: list[str] = []
        self.workspace_bytes = 0

    def add(
        self, repository: Repository, wanted: list[str], folder: str, subfolder: str = ""
    ) -> None:
        commits = repository.commits_among(wanted)
        tags = self._pack(repository, commits) if commits else b""
        lacking = frozenset(wanted).difference(commits)
        self.modules[folder] = Module(tags, repository.shallow(), lacking)
        if lacking:
            self.notes.append(
                f"Submodule {folder} lacks {len(lacking)} of the commits that the range names, "
                "so trials of those are skipped. Run `git fetch` in it."
            )
        if not commits:
            return
        self._scan_files(repository, commits[-1], folder)
        for path, pinned in _submodules(repository, commits).items():
            if not Path(path).is_relative_to(subfolder):
                continue
            inner = str(folder / Path(path).relative_to(subfolder))
            if clone := _clone_of(repository, path, pinned):
                self.add(clone, pinned, inner)
            else:
                self.notes.append(
                    f"Submodule {inner} is not cloned, so it is empty in every trial. "
                    "Run `git submodule update --init --recursive` if the test needs it."
                )

    def _pack(self, repository: Repository, commits: list[str]) -> bytes:
        """Pack from a repository that borrows the user's objects. Returns the tags that came."""
        tips = "\n".join(commits).encode() + b"\n"
        ancestors = git(repository.git_dir, "rev-list", "--stdin", stdin=tips)
        tags = _tags_on(repository, set(ancestors.split()))
        borrower = Path(tempfile.mkdtemp(dir=self._scratch))
        files = skeleton(commits[0], tags, repository.shallow(), sha256=len(commits[0]) == 64)
        files["objects/info/alternates"] = os.fsencode(repository.shared_dir / "objects")
        write_files(borrower, files)
        contents = git(borrower, "rev-list", "--objects", "--no-walk", "--stdin", stdin=tips)
        # With one thread the same range gives the same bytes, which jobs then share.
        options = ["--quiet", "--threads=1", "--include-tag", "--delta-base-offset"]
        target = f"{self.objects}/pack/pack"
        git(borrower, "pack-objects", *options, target, stdin=ancestors + contents)
        return tags

    def _scan_files(self, repository: Repository, commit: str, folder: str) -> None:
        listing = git(repository.git_dir, "ls-tree", "-r", "-z", "--long", commit)
        sizes = re.findall(rb" blob \w+ +(\d+)\t", listing)
        self.workspace_bytes += sum(disk_bytes(int(size)) for size in sizes)
        attributes = re.search(rb" blob (\w+) +\d+\t\.gitattributes\0", listing)
        if attributes and b"filter=lfs" in git(
            repository.git_dir, "cat-file", "blob", attributes[1].decode()
        ):
            self.notes.append(
                f"{repository.top or folder} uses Git LFS, whose files are only pointers in a "
                "workspace. List those that the test needs under `overlay`."
            )


def _tags_on(repository: Repository, commits: set[bytes]) -> bytes:
    """The lines of a packed-refs file for the tags of these commits."""
    listing = git(
        repository.git_dir, "for-each-ref", "--format=%(objectname) %(refname)", "refs/tags"
    )
    tags = listing.splitlines(keepends=True)
    question = b"".join(tag.split()[0] + b"^{}\n" for tag in tags)
    tagged = git(repository.git_dir, "cat-file", "--batch-check=%(objectname)", stdin=question)
    return b"".join(
        tag for tag, commit in zip(tags, tagged.splitlines(), strict=True) if commit in commits
    )


def _submodules(repository: Repository, commits: list[str]) -> dict[str, list[str]]:
    """The commits at which these commits pin each submodule, by its path."""
    pairs = "".join(f"{later} {earlier}\n" for earlier, later in pairwise(commits)).encode()
    first = git(repository.git_dir, "ls-tree", "-r", "-z", commits[0])
    options = ["--stdin", "-r", "-z", "--ignore-submodules=none"]
    changes = git(repository.git_dir, "diff-tree", *options, stdin=pairs)
    pinned: dict[str, list[str]] = {}
    for commit, path in dict.fromkeys(
        _SUBMODULE.findall(first) + _CHANGED_SUBMODULE.findall(changes)
    ):
        pinned.setdefault(os.fsdecode(path), []).append(commit.decode())
    return pinned


def _clone_of(repository: Repository, path: str, pinned: list[str]) -> Repository | None:
    """A submodule's repository: the one checked out there, or one that git has kept."""
    checked_out = Repository.at(repository.top / path) if repository.top else None
    if checked_out and checked_out.commits_among(pinned):
        return checked_out
    for folder in (repository.git_dir, repository.shared_dir):
        for kept in _repositories_below(folder / "modules"):
            if kept.commits_among(pinned):
                return kept
    return checked_out


def _repositories_below(folder: Path) -> Iterator[Repository]:
    for child in sorted(folder.glob("*/")):
        if (child / "HEAD").is_file():
            yield Repository(child, child, None)
        else:
            yield from _repositories_below(child)
