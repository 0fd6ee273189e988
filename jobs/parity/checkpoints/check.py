"""`compare checkpoints` as a key of `expect` and as a job."""

from pathlib import Path

from ksect.jobs.parity.check import Expected, Reference, TwoFiles
from ksect.jobs.parity.checkpoints.model import CheckpointOptions, CheckpointsResult
from ksect.jobs.text import read_json
from ksect.jobs.values import Output, leads_out


class ExpectedCheckpoint(Expected, CheckpointOptions):
    description = "A checkpoint agrees with the reference."

    path: Output
    """The checkpoint that the test writes, from `test.cwd`."""
    reference: Reference
    """A file or folder, or `baseline`: what the test gives with no patch applied."""

    def files_beside(self, path: Path) -> list[str]:
        """The shards of an index."""
        index = read_json(path) if path.suffix == ".json" else None
        weight_map = index.get("weight_map") if isinstance(index, dict) else None
        shards = set(map(str, weight_map.values())) if isinstance(weight_map, dict) else set()
        return sorted(shard for shard in shards if not leads_out(shard))


class CheckpointsCheck(TwoFiles, CheckpointOptions):
    result, expected = CheckpointsResult, ExpectedCheckpoint
