"""Cuts that say nothing about the failure, because they are skipped or fail in another way.

Unlike verdicts, being blocked is taken to be repeatable, so its edges are found by bisection.
"""

from dataclasses import dataclass

from ksect.jobs.subsets import Subset
from ksect.orchestrator.search.noisy.evidence import FailureKind, NoisyChain
from ksect.orchestrator.search.noisy.hypothesis import Hypothesis
from ksect.orchestrator.search.noisy.posterior import LIKELY, Posterior

_BLOCKED_IN_A_ROW = 3  # fewer may be chance, and the usual choice of trials avoids them
_MOST_TRIED_INSIDE = 32  # in search of a usable cut in the middle of the blocked ones


def first_skipped(chain: NoisyChain) -> int | Hypothesis:
    """The patch from which every cut up to the top is skipped, or how to find it."""
    low = max((cut for cut, observed in chain.observations.items() if observed.verdicts), default=0)
    high = min(cut for cut in chain.observations if cut > low)
    return _edge(chain, low, high, blocked=high)


def last_blocked(chain: NoisyChain, kind: FailureKind) -> int | Hypothesis | None:
    """The patch before which every cut is blocked, or how to find it. None if all of them are."""
    usable = [cut for cut, observed in chain.observations.items() if observed.tells_of(kind)]
    if not usable:
        retries = chain.at(chain.length).retries()
        return Hypothesis(chain, "probe", required=[chain.length] * retries) if retries else None
    high = min(usable)
    low = max(cut for cut in chain.observations if cut < high)
    # Most likely the blocked base was chance, which one more trial of it would show.
    edge = _edge(chain, low, high, blocked=low)
    if isinstance(edge, Hypothesis) and low == 0 and chain.at(0).bad and chain.at(0).retries():
        edge.required = [0] * chain.at(0).retries()
    return edge


def _edge(chain: NoisyChain, low: int, high: int, blocked: int) -> int | Hypothesis:
    if high - low > 1:
        return Hypothesis(chain, "probe", untried=range(low + 1, high))
    if retries := chain.at(blocked).retries():
        return Hypothesis(chain, "confirm", required=[blocked] * retries)
    return chain.patch_after(low)


@dataclass(frozen=True)
class BlockedInterval:
    patches: Subset
    hypothesis: Hypothesis  # how to narrow them, or to grow sure that one of them is to blame
    masking_patch: int | None = None  # the first of them, if it brings a failure of another kind


def blocked_interval(posterior: Posterior) -> BlockedInterval | None:
    """The interval where the change is likely to be, if blocked cuts keep it from being split."""
    chain = posterior.chain
    if not chain.length:
        return None
    chances = posterior.p_change.copy()
    if posterior.top_stays_blocked:
        chances[-1] += posterior.p_no_change  # nothing seen can clear the patches at the end
    interval = int(chances.argmax())
    low, high = posterior.bounds(interval)
    at_end = posterior.top_stays_blocked and high == chain.length
    high += at_end
    blocked = sorted(cut for cut in chain.observations if low < cut < high)
    enough = 1 if at_end else max(1, min(_BLOCKED_IN_A_ROW, high - low - 1))
    if chances[interval] < LIKELY or len(blocked) < enough:
        return None

    patches = chain.between(*posterior.bounds(interval))
    first, last = blocked[0], blocked[-1]
    if margins := [*range(low + 1, first), *range(last + 1, high)]:
        return BlockedInterval(patches, Hypothesis(chain, "probe", untried=margins))
    if retries := [cut for cut in sorted({first, last}) for _ in range(chain.at(cut).retries())]:
        return BlockedInterval(patches, Hypothesis(chain, "confirm", required=retries))
    masks = bool(chain.at(first).bad)
    if not masks and len(blocked) < min(_MOST_TRIED_INSIDE, last - first + 1):
        inside = [cut for cut in range(first, last) if cut not in chain.observations]
        return BlockedInterval(patches, Hypothesis(chain, "probe", untried=inside))
    p_error = max(0.0, 1 - float(chances[interval])) if at_end else posterior.p_error(interval)
    hypothesis = Hypothesis(chain, "confirm", p_error, posterior, avoid=range(first, last + 1))
    return BlockedInterval(patches, hypothesis, chain.patch_after(low) if masks else None)
