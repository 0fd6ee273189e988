"""The first-parent commits of GOOD..BAD."""

from collections.abc import Sequence
from pathlib import Path

from ksect.jobs.errors import KsectError
from ksect.jobs.patches.base import PatchList
from ksect.jobs.patches.git import GitError, git, git_line
from ksect.jobs.patches.repository import Repository
from ksect.jobs.shipping.entry import short_digest

_SHORTEST_SHA = 4


class GitRange(PatchList):
    kind = "git"

    def __init__(self, source: Path, repository: Repository, good: str, ids: list[str]) -> None:
        super().__init__(f"{good}..{ids[-1]}", ids)
        self.source = source
        self.repository = repository
        self.good = good
        real = source.resolve()
        # Where the source lies in the repository: "" or, say, "services/api".
        self.subfolder = "/".join(real.relative_to(repository.top).parts) if repository.top else ""

    def after(self, count: int) -> str:
        """The commit that holds the first `count` patches."""
        return self.ids[count - 1] if count else self.good

    def fingerprint(self) -> dict[str, str]:
        return {"the commit range": short_digest(f"{self.pinned} {self.subfolder}")}

    def _whole_text(self, position: int) -> str:
        git_dir, commit = self.repository.git_dir, self.ids[position]
        try:
            text = git(git_dir, "rev-list", "--max-count=1", "--format=medium", commit)
            text += git(git_dir, "diff-tree", "-p", "-M", self.after(position), commit)
        except GitError as error:
            raise KsectError(f"{self.source}: cannot show commit {commit}: {error}") from None
        return text.decode(errors="replace")

    def _abbreviated_by(self, name: str) -> list[str]:
        if len(name) < _SHORTEST_SHA:
            return []
        return [commit for commit in self.ids if commit.startswith(name.lower())]


def load_git_range(where: str, sources: Sequence[Path]) -> GitRange:
    good, dots, bad = where.strip().partition("..")
    if not good or not dots or bad.startswith("."):
        raise KsectError(f"{where!r} is not a commit range; write it as GOOD..BAD")
    ends = good, bad or "HEAD"
    try:
        source, repository, (good, bad) = _find_range(where, ends, sources)
        ids = git_line(repository.git_dir, "rev-list", "--first-parent", f"{good}..{bad}", "--")
    except GitError as error:
        raise KsectError(f"{where}: {error}") from None
    commits = ids.split()[::-1]
    if good == bad:
        raise KsectError(f"{where}: the patch list is empty: both ends are commit {good[:12]}")
    if not commits:
        raise KsectError(f"{where}: {ends[1]} is older than {ends[0]}; the order is GOOD..BAD")
    if (parent := repository.commit(f"{commits[0]}^")) != good:
        advice = (
            f"; the last commit on it that {ends[0]} holds is {parent[:12]}"
            if parent
            else _shallow_advice(repository)
        )
        raise KsectError(
            f"{where}: {ends[0]} is not on the first-parent chain of {ends[1]}{advice}"
        )
    return GitRange(source, repository, good, commits)


def _find_range(
    where: str, ends: tuple[str, str], sources: Sequence[Path]
) -> tuple[Path, Repository, list[str]]:
    """The one source that has both revisions."""
    found, failures = [], []
    for source in sources:
        if not source.is_dir():
            raise KsectError(f"source {source}: no such folder")
        repository = Repository.around(source.resolve())
        if repository is None:
            failures.append(f"{source} is not in a git repository")
            continue
        commits = [repository.commit(end) or "" for end in ends]
        if all(commits):
            found.append((source, repository, commits))
        else:
            unknown = ends[commits.index("")]
            failures.append(f"{source} has no commit {unknown!r}{_shallow_advice(repository)}")
    if not found:
        raise KsectError(f"{where}: {'; '.join(failures)}")
    if len(found) > 1:
        raise KsectError(
            f"{where}: both {found[0][0]} and {found[1][0]} have these revisions; "
            "a range must belong to one source"
        )
    return found[0]


def _shallow_advice(repository: Repository) -> str:
    return " (the clone is shallow: run `git fetch --unshallow`)" if repository.shallow() else ""
