"""Time and peak memory with ten times the work."""

from tests.benchmarks import inputs
from tests.benchmarks.checks import saved_tokenizers
from tests.benchmarks.measure import figure, ksect, table
from tests.benchmarks.sleeping import culprits_in, flags_of, patch_list
from tests.workspaces import write


def _bisect(folder, size):
    run = ksect("bisect", patch_list(folder, size, [[5]], 0), "--workers", 2, cwd=folder)
    assert culprits_in(run.json) == flags_of([[5]])
    return run


def diffs(folder, size):
    write(folder, {"source/file": ""})
    options = "--source", "source", "--patches", inputs.diff_files(folder / "patches", size)
    run = ksect("bisect", *options, "--", "test", "!", "-e", "new-5.py", cwd=folder)
    assert culprits_in(run.json) == [["5-add-a-file.patch"]]
    return run


def files(folder, size):
    inputs.source_tree(folder / "source", size)
    return _bisect(folder, 16)


def tensors(folder, size):
    a = inputs.checkpoint(folder / "a.safetensors", size, 64)
    b = inputs.checkpoint(folder / "b.safetensors", size, 64, noise=1e-3)
    run = ksect("compare", "checkpoints", a, b, cwd=folder, status=1)
    assert len(run.json["different"]) == size
    return run


def records(folder, size):
    arguments = *saved_tokenizers(folder), "--data", inputs.texts(folder / "texts.jsonl", size)
    run = ksect("compare", "tokenizers", *arguments, cwd=folder, status=1)
    assert run.json["records"] == size
    return run


def steps(folder, size):
    logs = [inputs.training_log(folder / name, size) for name in ("a.log", "b.log")]
    run = ksect("compare", "metrics", *logs, cwd=folder)
    assert run.json["steps"] == size
    return run


def log_mib(folder, size):
    config = patch_list(folder, 1, [[0]], 0, expect={"contains": "the last line"})
    line = "a line of a long log, with sixty-four bytes in it, end included"
    test = f"yes '{line}' | head -c {size}M\necho the last line\n"
    write(folder, {"source/test.sh": test})
    return ksect("test", config, cwd=folder)


CASES = [
    ("Patches of a text list, `bisect`", _bisect, 10_000),
    ("Diff files, `bisect`", diffs, 1_000),
    ("Files of the source, `bisect`", files, 2_000),
    ("Tensors that differ, `compare checkpoints`", tensors, 5_000),
    ("Records, `compare tokenizers`", records, 20_000),
    ("Steps of two logs, `compare metrics`", steps, 20_000),
    ("MiB of a trial's log, `test`", log_mib, 100),
]


def growth(folder):
    rows = []
    for number, (name, measure, size) in enumerate(CASES):
        runs = []
        for count in (size, 10 * size):
            (place := folder / f"{number}-{count}").mkdir()
            runs.append(measure(place, count))
        small, large = runs
        sizes = f"{size:,} to {10 * size:,}"
        rows.append([name, sizes, *_grown(small.seconds, large.seconds, "s")])
        rows[-1] += _grown(small.mib, large.mib, "MiB")
    print(table(["Ten times the", "Size", "Time", "Grew", "Peak memory", "Grew"], rows))


def _grown(small, large, unit):
    return f"{figure(small)} to {figure(large)} {unit}", f"{large / small:.1f}x"
