"""Draft blocks of tokens with a tiny seeded Mixtral, and record which experts it routes to."""

import argparse
from pathlib import Path

import torch
from transformers import MixtralConfig, MixtralForCausalLM

ROUNDS = 6
BLOCK = 4  # tokens drafted at a time
CAPTURES = 4  # token sequences in a round
VOCABULARY = 256


def parse_flags():
    parser = argparse.ArgumentParser(description=__doc__)
    for flag, meaning in {
        "--inference-mode": "use inference mode in place of no_grad",
        "--batched": "draft for all of a round's captures at once",
        "--sdpa": "use torch's fused attention",
        "--int8-experts": "round the experts' weights to 8 bits",
        "--flush-denormals": "treat the tiniest floats as zero",
        "--last-logits-only": "compute logits for the last position alone",
    }.items():
        parser.add_argument(flag, action="store_true", help=meaning)
    parser.add_argument("--out", type=Path, default=Path("out/run_drafts.pt"))
    return parser.parse_args()


def build_model(flags):
    config = MixtralConfig(
        vocab_size=VOCABULARY,
        hidden_size=32,
        intermediate_size=64,
        num_hidden_layers=3,
        num_attention_heads=4,
        num_key_value_heads=2,
        num_local_experts=8,
        num_experts_per_tok=2,
        initializer_range=0.3,  # large enough for an untrained model to heed its context
        attn_implementation="sdpa" if flags.sdpa else "eager",
    )
    torch.manual_seed(0)
    model = MixtralForCausalLM(config).eval()
    if flags.int8_experts:
        for name, weight in model.named_parameters():
            if ".experts." in name:
                scale = weight.data.abs().max() / 127
                weight.data = (weight.data / scale).round() * scale
    return model


def draft(model, tokens, flags):
    """A greedy block after each row of tokens, and each layer's experts for the block's tokens."""
    routes = []
    for _ in range(BLOCK):
        output = model(
            tokens,
            use_cache=False,
            logits_to_keep=1 if flags.last_logits_only else 0,
            output_router_logits=True,
        )
        tokens = torch.cat([tokens, output.logits[:, -1:].argmax(-1)], dim=1)
        scores = torch.stack(output.router_logits).unflatten(1, (len(tokens), -1))[:, :, -1]
        routes.append(scores.topk(model.config.num_experts_per_tok).indices)
    return tokens[:, -BLOCK:], torch.stack(routes, dim=2).flatten(1, 2)


def draft_window(model, captures, flags):
    batches = [captures] if flags.batched else captures.split(1)
    blocks, routes = zip(*(draft(model, batch, flags) for batch in batches), strict=True)
    return torch.cat(blocks).tolist(), torch.cat(routes, dim=1).tolist()


def main():
    flags = parse_flags()
    torch.set_flush_denormal(flags.flush_denormals)
    model = build_model(flags)
    generator = torch.Generator().manual_seed(1)
    records = []
    with torch.inference_mode() if flags.inference_mode else torch.no_grad():
        for number in range(ROUNDS):
            captures = torch.randint(VOCABULARY, (CAPTURES, 3 * BLOCK), generator=generator)
            # Window A drafts the captures' last block, and window B the one after it.
            window_a, experts = draft_window(model, captures[:, :-BLOCK], flags)
            window_b, _ = draft_window(model, captures, flags)
            records.append({"round": number, "A": window_a, "B": window_b, "experts": experts})
    flags.out.parent.mkdir(parents=True, exist_ok=True)
    torch.save(records, flags.out)
    print(f"wrote {ROUNDS} rounds to {flags.out}")


if __name__ == "__main__":
    main()
