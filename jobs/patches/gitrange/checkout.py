"""The part of a workspace that is a commit of a git range, or a mix of its commits."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from ksect.jobs.errors import TrialFault
from ksect.jobs.files import remove_tree
from ksect.jobs.patches.base import ApplyError
from ksect.jobs.patches.git import GitError, git, git_line, skeleton, write_files
from ksect.jobs.patches.gitrange.commits import GitRange
from ksect.jobs.shipping.links import retarget_in_place
from ksect.jobs.subsets import Subset, ranges
from ksect.jobs.workspace.layout import PackedCommits

_LINK_OR_SUBMODULE = re.compile(rb"\0(120000|160000) \w+ (\w+)\t([^\0]*)")


class _Held(NamedTuple):
    index_file: bytes
    attributes: list[bytes]
    submodules: list[str]


class Checkout:
    """Moves from commit to commit, with a new .git each time since a trial may change the last.

    git is trusted to see that a file is missing, but not that it was edited: the caller removes
    every file that a trial has touched.
    """

    def __init__(
        self, root: Path, objects: Path, packed: PackedCommits, origins: Mapping[str, str]
    ) -> None:
        self._root, self._objects, self._packed, self._origins = root, objects, packed, origins
        self._held: dict[str, _Held] = {}

    def choose(self, commits: GitRange, subset: Subset) -> tuple[str, str]:
        """The commit and tree for a subset. Only .git is written to."""
        runs = list(ranges(subset))
        head = commits.after(runs.pop(0).stop if subset & 1 else 0)
        git_dir = self._new_git_dir(self._packed.folder, head)
        try:
            tree = _tree(git_dir, commits, head)
            if runs:
                git(git_dir, "read-tree", tree)
                for run in runs:
                    _pick(git_dir, commits, run)
                tree = git_line(git_dir, "write-tree")
                head = git_line(git_dir, "commit-tree", "-p", head, "-m", "ksect trial", tree)
        except GitError as error:
            raise self._fault(error) from error
        return head, tree

    def switch(self, head: str, tree: str) -> None:
        try:
            self._switch(self._packed.folder, head, tree)
        except GitError as error:
            raise self._fault(error) from error

    def _switch(self, folder: str, head: str, tree: str) -> None:
        work_tree = self._root / folder
        git_dir = work_tree / ".git"
        listing = b"\0" + git(git_dir, "ls-tree", "-r", "-z", tree)
        special = [
            (mode, commit.decode(), os.path.normpath(f"{folder}/{os.fsdecode(path)}"))
            for mode, commit, path in _LINK_OR_SUBMODULE.findall(listing)
        ]
        submodules = {
            path: commit
            for mode, commit, path in special
            if mode == b"160000" and path in self._packed.modules
        }
        attributes = _attributes(listing)
        remove_tree(git_dir / "index")
        if held := self._held.get(folder):
            for path in set(held.submodules).difference(submodules):
                self._drop(path)
            if held.attributes == attributes:
                (git_dir / "index").write_bytes(held.index_file)
            else:  # files that stay the same may now need other line ends
                self._drop(folder, keep=".git")
        (git_dir / "HEAD").write_text(f"{head}\n")
        git(git_dir, "read-tree", "--reset", "-u", tree, work_tree=work_tree)
        self._held[folder] = _Held((git_dir / "index").read_bytes(), attributes, list(submodules))
        for mode, _, path in special:
            if mode == b"120000":
                retarget_in_place(str(self._root), path, self._origins)
        for path, commit in submodules.items():
            if not (self._root / path).is_dir():  # `ignore` has left it out
                continue
            if commit in self._packed.modules[path].lacking:
                raise ApplyError(f"submodule {path} has no commit {commit}; fetch it there")
            self._new_git_dir(path, commit)
            self._switch(path, commit, commit)

    def _drop(self, folder: str, keep: str = "") -> None:
        for child in list((self._root / folder).glob("*")):
            if child.name != keep:
                remove_tree(child)
        for path in list(self._held):
            if Path(path).is_relative_to(folder):
                del self._held[path]

    def _new_git_dir(self, folder: str, head: str) -> Path:
        git_dir, module = self._root / folder / ".git", self._packed.modules[folder]
        files = skeleton(head, module.tags, module.shallow, sha256=len(head) == 64)
        files["objects/info/alternates"] = os.fsencode(self._objects)
        if self._packed.ignore:
            files["config"] += b"[core]\nsparseCheckout = true\n"
            files["info/sparse-checkout"] = _sparse_patterns(self._packed.ignore, folder)
        remove_tree(git_dir)
        write_files(git_dir, files)
        return git_dir

    def _fault(self, error: GitError) -> TrialFault:
        error.raise_if_fault(self._root)
        return TrialFault(f"git failed in {self._root}: {error}")


def _tree(git_dir: Path, commits: GitRange, commit: str) -> str:
    if not commits.subfolder:
        return commit
    found = git_line(git_dir, "ls-tree", "-d", commit, "--", f":(literal){commits.subfolder}")
    if " tree " not in found:
        raise ApplyError(f"commit {commit} has no folder {commits.subfolder}")
    return found.split()[2]


def _pick(git_dir: Path, commits: GitRange, run: range) -> None:
    """Merge neighbouring commits into the index as one change, or find the one that conflicts."""
    ends = [_tree(git_dir, commits, commits.after(count)) for count in (run.start, run.stop)]
    diff = git(git_dir, "diff-tree", "-p", "--binary", "--full-index", *ends)
    if not diff:
        return
    index = (git_dir / "index").read_bytes()
    try:
        options = ["--cached", "--3way", "--whitespace=nowarn"]
        # The real work tree is still the last trial's, whose .gitattributes must not count.
        git(git_dir, "apply", *options, stdin=diff, work_tree=git_dir)
    except GitError as error:
        error.raise_if_fault(git_dir)
        if len(run) == 1:
            conflicts = re.findall(r"(?m)^U (.*)", error.errors)
            reason = f"conflict in {', '.join(conflicts[:4])}" if conflicts else error
            raise ApplyError(f"{commits.ids[run.start]} does not apply: {reason}") from None
        (git_dir / "index").write_bytes(index)
        _pick(git_dir, commits, run[: len(run) // 2])
        _pick(git_dir, commits, run[len(run) // 2 :])


def _attributes(listing: bytes) -> list[bytes]:
    return [line for line in listing.split(b"\0") if line.endswith(b".gitattributes")]


def _sparse_patterns(ignore: tuple[str, ...], folder: str) -> bytes:
    """`ignore` turned round, to say what is kept, and made relative to a repository's folder."""
    lines, prefix = ["/*"], "" if folder == "." else f"{folder}/"
    for line in ignore:
        sign, pattern = ("", line[1:]) if line.startswith("!") else ("!", line)
        if "/" not in pattern.rstrip("/") or pattern.startswith("**/"):
            lines.append(sign + pattern)
        elif pattern.lstrip("/").startswith(prefix):
            lines.append(f"{sign}/{pattern.lstrip('/').removeprefix(prefix) or '*'}")
    return os.fsencode("\n".join(lines) + "\n")
