"""What a job makes of trials that ended without a verdict."""

from collections import defaultdict

from ksect.jobs.errors import AddressInUse, TrialFault
from ksect.jobs.subsets import Subset
from ksect.orchestrator.cluster.clock import Clock

ATTEMPTS = 4  # for each subset
_PORT_ADVICE = (
    'Trials that run side by side cannot share a port: have the test listen on "$KSECT_PORT", '
    "which is also MASTER_PORT."
)


class Faults:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self.exclusive = False  # the test has a fixed port, so a node runs one trial at a time
        self.given_up: str | None = None  # why the job cannot go on
        self._nodes: defaultdict[Subset, list[str]] = defaultdict(list)
        self._collisions = 0
        self._paused_until = 0.0

    def count(self, subset: Subset, node: str, fault: TrialFault, ran_exclusively: bool) -> None:
        if isinstance(fault, AddressInUse):
            self._collisions += 1
            self.exclusive = self._collisions > 1  # one can be chance
            if not ran_exclusively:
                return
            # A closed port stays taken for a while.
            self._paused_until = self._clock.now() + 3 ** len(self._nodes[subset])
        self._nodes[subset].append(node)
        if len(self._nodes[subset]) >= ATTEMPTS:
            nodes = ", ".join(dict.fromkeys(self._nodes[subset]))
            advice = f" {_PORT_ADVICE}" if isinstance(fault, AddressInUse) else ""
            self.given_up = (
                f"One trial ended in a fault {ATTEMPTS} times, on {nodes}, and a fault is no "
                f"verdict: {str(fault).rstrip('.')}.{advice}"
            )

    def nodes_of(self, subset: Subset) -> set[str]:
        return set(self._nodes.get(subset, ()))

    @property
    def paused(self) -> bool:
        return self._clock.now() < self._paused_until

    def notes(self) -> list[str]:
        lead = "Trials failed on an address in use, so they ran one at a time on a node."
        return [f"{lead} {_PORT_ADVICE}"] if self.exclusive and not self.given_up else []
