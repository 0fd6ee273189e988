import os
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ksect.jobs.errors import KsectError, TrialFault
from ksect.jobs.files import remove_tree
from ksect.jobs.shipping.bundle import CHUNK_BYTES, Bundle, bundle_of, bytes_item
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
    assert max(map(len, bundle.chunks())) == CHUNK_BYTES
    assert (ship(bundle, Store(tmp_path / "store")) / "big").read_bytes() == data


@settings(derandomize=True, deadline=None, max_examples=40)
@given(
    st.dictionaries(st.text("aé \n\udcff", min_size=1, max_size=3), st.binary(max_size=20)),
    st.integers(1, 40),
)
def test_the_stream_may_be_cut_anywhere(files, step):
    bundle = Bundle(bytes_item(f"deep/er/{name}", data) for name, data in files.items())
    stream = b"".join(bundle.chunks())
    with tempfile.TemporaryDirectory() as folder:
        store = Store(Path(folder))
        receiver = store.receiver(bundle.digest)
        for start in range(0, len(stream), step):
            receiver.write(stream[start : start + step])
        receiver.finish()
        arrived = contents(store.path(bundle.digest) / "deep/er")
    assert arrived == {name: (data, False) for name, data in files.items()}


@pytest.mark.parametrize("later", ["new", "old and more", "o", None])
def test_a_file_that_changed_since_it_was_hashed_is_named(tmp_path, later):
    bundle = bundle_of(write(tmp_path, {"golden": "old"}) / "golden")
    write(tmp_path, {"golden": later})
    with pytest.raises(KsectError, match="golden: "):
        list(bundle.chunks())


def test_a_bundle_is_stored_whole_and_once(tmp_path):
    bundle, store = Bundle([bytes_item("a", b"123")]), Store(tmp_path)
    (stream,) = bundle.chunks()
    short, first, second, dropped = (store.receiver(bundle.digest) for _ in range(4))
    short.write(stream[:-1])
    with pytest.raises(TrialFault, match="only in part"):
        short.finish()
    for receiver in (first, second, dropped):
        receiver.write(stream)
    dropped.abort()
    assert not store.has(bundle.digest)
    first.finish()
    second.finish()
    assert store.has(bundle.digest)
    assert os.listdir(tmp_path) == [bundle.digest]


def test_removal_copes_with_closed_folders_and_follows_no_link(tmp_path):
    write(tmp_path, {"kept/a": "", "gone/closed/a": "", "gone/link": tmp_path / "kept"})
    (tmp_path / "gone/closed").chmod(0)
    remove_tree(tmp_path / "gone")
    remove_tree(tmp_path / "gone")
    assert list(contents(tmp_path)) == ["kept/a"]
