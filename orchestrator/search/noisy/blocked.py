"""Subsets that say nothing about the failure, because they are skipped or fail in another way.

Unlike verdicts, being blocked is taken to be repeatable, so its edges are found by bisection.
"""

from dataclasses import dataclass

from ksect.jobs.subsets import Subset
from ksect.orchestrator.search.noisy.evidence import Chain, Kind
from ksect.orchestrator.search.noisy.hypothesis import Question
from ksect.orchestrator.search.noisy.posterior import LIKELY, Posterior

_BLOCKED_IN_A_ROW = 3  # fewer may be chance, and the usual choice of trials steps around them
_MOST_TRIED_INSIDE = 32  # in search of a usable cut in the middle of a blocked stretch


def first_skipped(chain: Chain) -> int | Question:
    """The patch from which every cut up to the top is skipped, or how to find it."""
    low = max((cut for cut, tally in chain.tallies.items() if tally.verdicts), default=0)
    high = min(cut for cut in chain.tallies if cut > low)
    return _edge(chain, low, high, blocked=high)


def last_blocked(chain: Chain, kind: Kind) -> int | Question | None:
    """The patch before which every cut is blocked, or how to find it. None if all of them are."""
    usable = [cut for cut, tally in chain.tallies.items() if tally.tells_of(kind)]
    if not usable:
        retries = chain.at(chain.length).retries()
        return Question(chain, "probe", musts=[chain.length] * retries) if retries else None
    high = min(usable)
    low = max(cut for cut in chain.tallies if cut < high)
    # Most likely the blocked base was chance, which one more trial of it would show.
    edge = _edge(chain, low, high, blocked=low)
    if isinstance(edge, Question) and low == 0 and chain.at(0).bad and chain.at(0).retries():
        edge.musts = [0] * chain.at(0).retries()
    return edge


def _edge(chain: Chain, low: int, high: int, blocked: int) -> int | Question:
    if high - low > 1:
        return Question(chain, "probe", untried=range(low + 1, high))
    if retries := chain.at(blocked).retries():
        return Question(chain, "confirm", musts=[blocked] * retries)
    return chain.patch_after(low)


@dataclass(frozen=True)
class Hidden:
    patches: Subset
    question: Question  # how to narrow them, or to grow sure that one of them is to blame
    masking_patch: int | None = None  # the first of them, if it brings a failure of another kind


def hidden_stretch(posterior: Posterior) -> Hidden | None:
    """The stretch where the step is likely to be, if blocked cuts keep it from being split."""
    chain = posterior.chain
    if not chain.length:
        return None
    chances = posterior.steps.copy()
    if posterior.top_is_lost:
        chances[-1] += posterior.flat  # nothing seen can clear the patches at the end
    stretch = int(chances.argmax())
    low, high = posterior.bounds(stretch)
    at_the_end = posterior.top_is_lost and high == chain.length
    high += at_the_end
    blocked = sorted(cut for cut in chain.tallies if low < cut < high)
    enough = 1 if at_the_end else max(1, min(_BLOCKED_IN_A_ROW, high - low - 1))
    if chances[stretch] < LIKELY or len(blocked) < enough:
        return None

    patches = chain.between(*posterior.bounds(stretch))
    first, last = blocked[0], blocked[-1]
    if margins := [*range(low + 1, first), *range(last + 1, high)]:
        return Hidden(patches, Question(chain, "probe", untried=margins))
    if retries := [cut for cut in sorted({first, last}) for _ in range(chain.at(cut).retries())]:
        return Hidden(patches, Question(chain, "confirm", musts=retries))
    masks = bool(chain.at(first).bad)
    if not masks and len(blocked) < min(_MOST_TRIED_INSIDE, last - first + 1):
        inside = [cut for cut in range(first, last) if cut not in chain.tallies]
        return Hidden(patches, Question(chain, "probe", untried=inside))
    doubt = max(0.0, 1 - float(chances[stretch])) if at_the_end else posterior.doubt(stretch)
    question = Question(chain, "confirm", doubt, posterior, avoid=range(first, last + 1))
    return Hidden(patches, question, chain.patch_after(low) if masks else None)
