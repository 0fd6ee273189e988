"""How two tokenizers differ whatever the data."""

import heapq
from typing import Any

from ksect.jobs.parity.tokenizers.model import SpecialToken, Vocabulary

_EXAMPLES = 10
_MOST_SPECIAL_TOKENS = 50


def compare_vocabularies(a: Any, b: Any) -> Vocabulary:
    ours, theirs = a.get_vocab(), b.get_vocab()
    groups = {
        "only_in_a": [(id_, token) for token, id_ in ours.items() if token not in theirs],
        "only_in_b": [(id_, token) for token, id_ in theirs.items() if token not in ours],
        "different_id": [
            (id_, token) for token, id_ in ours.items() if theirs.get(token, id_) != id_
        ],
    }
    return Vocabulary(
        a=len(ours),
        b=len(theirs),
        only_in_a=len(groups["only_in_a"]),
        only_in_b=len(groups["only_in_b"]),
        different_id=len(groups["different_id"]),
        examples={
            name: [_shown(token) for _, token in heapq.nsmallest(_EXAMPLES, group)]
            for name, group in groups.items()
        },
    )


def _shown(token: str | bytes) -> str:
    """Tokenizers built on tiktoken have bytes for tokens."""
    return token.decode(errors="backslashreplace") if isinstance(token, bytes) else token


def compare_special_tokens(a: Any, b: Any) -> list[SpecialToken]:
    ours, theirs = _special_tokens(a), _special_tokens(b)
    different = []
    for name in ours | theirs:
        (x, x_id), (y, y_id) = ours.get(name, (None, None)), theirs.get(name, (None, None))
        if (x, x_id) != (y, y_id):
            different.append(SpecialToken(name=name, a=x, b=y, a_id=x_id, b_id=y_id))
    return different[:_MOST_SPECIAL_TOKENS]


def _special_tokens(tokenizer: Any) -> dict[str, tuple[str, int | None]]:
    """By role. A special token without a role goes by its own text."""
    roles = tokenizer.special_tokens_map.items()
    tokens = {role: token for role, token in roles if isinstance(token, str)}
    with_role = set(tokens.values())
    tokens |= {token: token for token in tokenizer.all_special_tokens if token not in with_role}
    return {name: (token, tokenizer.convert_tokens_to_ids(token)) for name, token in tokens.items()}
