import argparse
import fractions
import pickle

import pytest
import torch

from ksect.jobs.errors import KsectError
from ksect.jobs.parity.tensors.torch_file import load_torch_file


@pytest.mark.parametrize("zipped", [True, False])
def test_namespaces_load_and_other_classes_do_not(tmp_path, zipped):
    path = tmp_path / "m.pt"
    saved = {"args": argparse.Namespace(lr=0.5), "w": torch.arange(3)}
    torch.save(saved, path, _use_new_zipfile_serialization=zipped)
    loaded = load_torch_file(path)
    assert (loaded["args"].lr, loaded["w"].tolist()) == (0.5, [0, 1, 2])
    assert argparse.Namespace not in torch.serialization.get_safe_globals()

    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(KsectError, match="is truncated"):
        load_torch_file(path)

    torch.save([fractions.Fraction(1, 2)], path, _use_new_zipfile_serialization=zipped)
    with pytest.raises(KsectError, match=r"m\.pt: holds a `fractions\.Fraction`"):
        load_torch_file(path)


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (b"<html><body>Not found</body></html>", "HTML page"),
        (pickle.dumps({"round": 1}), "plain pickle"),
        (b"\x02" + bytes(7) + b"{}", "is a safetensors file"),
    ],
)
def test_other_files_are_named(tmp_path, content, words):
    (tmp_path / "m.pt").write_bytes(content)
    with pytest.raises(KsectError, match=words):
        load_torch_file(tmp_path / "m.pt")
