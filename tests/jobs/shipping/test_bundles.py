import os
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ksect.jobs.errors import KsectError, TrialFault
from ksect.jobs.files import remove_tree
from ksect.jobs.shipping.bundle import CHUNK_BYTES, Bundle, Chunk, bundle_of, bytes_item
from ksect.jobs.shipping.store import Store
from tests.workspaces import contents, ship, write


def test_the_digest_follows_content_names_and_modes_but_not_times(tmp_path):
    folder = write(tmp_path / "model", {"a": "1"})
    digests = [bundle_of(folder).digest]
    os.utime(folder / "a", (5, 5))
    assert bundle_of(folder).digest == digests[0]
    for change in (lambda a: a.write_text("2"), lambda a: a.chmod(0o755)):
        change(folder / "a")
        digests.append(bundle_of(folder).digest)
    (folder / "a").rename(folder / "b")
    assert len({*digests, bundle_of(folder).digest}) == 4


def test_a_reference_arrives_under_its_own_name_with_links_followed(tmp_path):
    links = {"model/weights": Path("../blobs/1f"), "model/loop": Path("."), "model/no": Path("x")}
    write(tmp_path, {"blobs/1f": "weights", **links})
    os.mkfifo(tmp_path / "model/pipe")
    store = Store(tmp_path / "store")
    assert contents(ship(bundle_of(tmp_path / "model"), store)) == {
        "model/weights": (b"weights", False)
    }
    assert list(contents(ship(bundle_of(tmp_path / "model/weights"), store))) == ["weights"]
    with pytest.raises(KsectError, match="model/no: no such file"):
        bundle_of(tmp_path / "model/no")


def test_a_large_file_goes_in_bounded_chunks(tmp_path):
    data = os.urandom(CHUNK_BYTES + 5)
    bundle = bundle_of(write(tmp_path, {"big": data}) / "big")
    sizes = [sum(len(data) for _, data in chunk.pieces) for chunk in bundle.chunks()]
    assert sizes == [CHUNK_BYTES, 5]
    assert (ship(bundle, Store(tmp_path / "store")) / "big").read_bytes() == data


def test_many_empty_files_and_folders_go_in_bounded_chunks(tmp_path):
    """A node that worked on one call for too long would lose its lease."""
    bundle = bundle_of(write(tmp_path / "tree", {f"{number}/empty": "" for number in range(2500)}))
    assert [len(chunk.entries) for chunk in bundle.chunks()] == [2048, 2048, 905]
    assert len(list(ship(bundle, store := Store(tmp_path / "store")).rglob("empty"))) == 2500
    assert store.entries(bundle.digest) == bundle.entries


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.dictionaries(st.text("aé \n\udcff", min_size=1, max_size=3), st.binary(max_size=20)))
def test_any_names_and_contents_arrive(files):
    bundle = Bundle(bytes_item(f"deep/er/{name}", data) for name, data in files.items())
    with tempfile.TemporaryDirectory() as folder:
        arrived = contents(ship(bundle, Store(Path(folder, "store"))) / "deep/er")
    assert arrived == {name: (data, False) for name, data in files.items()}


@pytest.mark.parametrize("later", ["new", "old and more", "o", None])
def test_a_file_that_changed_since_it_was_hashed_is_named(tmp_path, later):
    bundle = bundle_of(write(tmp_path, {"golden": "old"}) / "golden")
    write(tmp_path, {"golden": later})
    with pytest.raises(KsectError, match="golden: "):
        list(bundle.chunks())


def test_a_bundle_is_stored_whole_and_once(tmp_path):
    bundle, store = Bundle([bytes_item("a", b"123")]), Store(tmp_path / "store")
    with pytest.raises(TrialFault, match="only in part"):
        store.receive(tmp_path / "short", Chunk([("a", b"12")], bundle.entries))
    for sender in ("first", "second"):
        store.receive(tmp_path / sender, *bundle.chunks())
    assert not store.has(bundle.digest)
    for sender in ("first", "second"):
        store.add(tmp_path / sender, bundle.digest)
    assert contents(store.path(bundle.digest)) == {"a": (b"123", False)}
    assert os.listdir(store.root) == [bundle.digest]


def test_removal_copes_with_closed_folders_and_follows_no_link(tmp_path):
    write(tmp_path, {"kept/a": "", "gone/closed/a": "", "gone/link": tmp_path / "kept"})
    (tmp_path / "gone/closed").chmod(0)
    remove_tree(tmp_path / "gone")
    remove_tree(tmp_path / "gone")
    assert list(contents(tmp_path)) == ["kept/a"]
