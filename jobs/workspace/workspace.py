"""A worker's one workspace, which it turns into each trial's by redoing only what differs."""

import os
import shutil
import stat
from pathlib import Path

from ksect.jobs.errors import writing_to
from ksect.jobs.files import remove_tree
from ksect.jobs.patches.base import ApplyError
from ksect.jobs.patches.diffs.apply import apply_steps
from ksect.jobs.patches.gitrange.checkout import Checkout
from ksect.jobs.patches.gitrange.commits import GitRange
from ksect.jobs.shipping.entry import Entry
from ksect.jobs.shipping.links import retarget_in_place
from ksect.jobs.shipping.store import Store
from ksect.jobs.subsets import Subset, positions
from ksect.jobs.workspace.layout import Layout
from ksect.jobs.workspace.stat_cache import StatCache


class Workspace:
    def __init__(self, root: Path, store: Store) -> None:
        self.root = root.absolute()
        self._store = store
        self._tree: _Tree | None = None

    def prepare(self, layout: Layout, subset: Subset) -> None:
        """Make `root` the source plus these patches plus the overlay, whatever it holds now."""
        # After a fault nothing is known of the files, so the next call starts afresh.
        tree, self._tree = self._tree, None
        with writing_to(self.root):
            if tree is None or not tree.serves(layout):
                tree = _Tree(self.root, self._store, layout)
            try:
                tree.prepare(layout, subset)
            except ApplyError:
                self._tree = tree
                raise
        self._tree = tree


class _Tree:
    """One source in the workspace, for as long as the jobs that come share it."""

    def __init__(self, root: Path, store: Store, layout: Layout) -> None:
        self._root, self._store, self._basis = root, store, _basis(layout)
        self._source = {entry.path: entry for entry in store.entries(layout.source)}
        self._overlay = store.entries(layout.overlay) if layout.overlay else []
        self._checkout = layout.packed_commits and Checkout(
            root, store.path(layout.packed_commits.objects), layout.packed_commits, layout.origins
        )
        self._patched: set[str] = set()
        remove_tree(root)
        root.mkdir(parents=True)
        self._stat_cache = StatCache(str(root))
        self._uncopied = list(self._source)
        self._made_at = self._stat_cache.clock()

    def serves(self, layout: Layout) -> bool:
        return _basis(layout) == self._basis and _is_folder(str(self._root))

    def prepare(self, layout: Layout, subset: Subset) -> None:
        self._restore_source(layout)
        if self._checkout and isinstance(layout.patches, GitRange):
            head, tree = self._checkout.choose(layout.patches, subset)
            try:
                self._checkout.switch(head, tree)
                self._lay_overlay(layout)
            except ApplyError:
                self._basis = ()  # it stopped between two commits
                raise
            self._stat_cache.add_all()
            self._stat_cache.seal()
        else:
            # The stat cache is not told, so the next trial undoes this with the test's own changes.
            self._apply_diffs(layout, subset)
            self._lay_overlay(layout)

    def _restore_source(self, layout: Layout) -> None:
        missing, self._uncopied = self._uncopied + self._stat_cache.discard_changes(), []
        pristine = str(self._store.path(layout.source))
        for path in sorted(missing):
            if entry := self._source.get(path):
                self._copy(pristine, entry)
                if path in self._patched and entry.kind == "file":
                    # A build cache outside the workspace may hold the patched file's output.
                    os.utime(self._root / path)
                self._stat_cache.add(path)
        self._stat_cache.seal()
        for git_dir, digests in layout.git_objects.items():
            folders = "".join(f"{self._store.path(digest)}\n" for digest in digests)
            (self._root / git_dir / "objects/info/alternates").write_bytes(os.fsencode(folders))

    def _apply_diffs(self, layout: Layout, subset: Subset) -> None:
        if layout.diffs is None:
            return
        steps = [step for position in positions(subset) for step in layout.steps[position]]
        self._patched.update(path for step in steps for path in step.paths)
        apply_steps(steps, self._store.path(layout.diffs), self._root)
        for path in {path for step in steps if step.has_link for path in step.paths}:
            retarget_in_place(str(self._root), path, layout.origins)

    def _lay_overlay(self, layout: Layout) -> None:
        if layout.overlay is None:
            return
        pristine = str(self._store.path(layout.overlay))
        for entry in self._overlay:
            path = f"{self._root}/{entry.path}"
            # Folders come first and replace links, so nothing is written through one.
            if (
                _is_folder(path)
                if entry.kind == "folder"
                else self._stat_cache.is_intact(entry.path)
            ):
                continue
            remove_tree(path)
            self._copy(pristine, entry)

    def _copy(self, pristine: str, entry: Entry) -> None:
        path = f"{self._root}/{entry.path}"
        if entry.kind == "link":
            os.symlink(entry.content, path)
        elif entry.kind == "folder":
            os.mkdir(path)
            os.chmod(path, entry.mode | 0o700)
        else:
            shutil.copyfile(f"{pristine}/{entry.path}", path)
            os.chmod(path, entry.mode | 0o600)
            # An output dated in this node's future would look newer than a patched input.
            mtime = min(entry.mtime_ns, self._made_at)
            os.utime(path, ns=(mtime, mtime))


def _basis(layout: Layout) -> tuple[object, ...]:
    """What two layouts must have in common for one to reuse the other's files."""
    if layout.packed_commits:
        return layout.source, layout.overlay, layout.packed_commits, layout.origins
    return layout.source, layout.overlay


def _is_folder(path: str) -> bool:
    try:
        return stat.S_ISDIR(os.lstat(path).st_mode)
    except FileNotFoundError:
        return False
