"""Characters in, batches of token ids out."""

import os

import torch


def load_tokens():
    with open(os.path.join(os.path.dirname(__file__), "corpus.txt")) as file:
        text = file.read()
    alphabet = sorted(set(text))
    tokens = torch.tensor([alphabet.index(character) for character in text])
    return tokens, len(alphabet)


def sample_batch(tokens, settings, generator):
    last_start = len(tokens) - settings.context
    starts = torch.randint(last_start, (settings.batch_size,), generator=generator)
    rows = []
    for start in starts:
        rows.append(tokens[start : start + settings.context])
    return torch.stack(rows)


def batches(tokens, settings):
    generator = torch.Generator().manual_seed(settings.seed)
    while True:
        yield sample_batch(tokens, settings, generator)
