"""Make the files beside this script again, from real tiny models and tokenizers."""

import json
import subprocess
import sys
from pathlib import Path

import torch
from safetensors.torch import save_file
from tokenizers import Tokenizer, models, pre_tokenizers, trainers
from transformers import GPT2Config, GPT2LMHeadModel

SAMPLES = Path(__file__).resolve().parent
CORPUS = SAMPLES.parent / "gpt2/project/tinygpt/corpus.txt"
DRAFTER = SAMPLES.parent / "drafts/project"
STEPS = 8


def train_tokenizer(folder, vocabulary_size):
    tokenizer = Tokenizer(models.BPE(unk_token="<unk>"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    trainer = trainers.BpeTrainer(
        vocab_size=vocabulary_size, special_tokens=["<unk>"], show_progress=False
    )
    tokenizer.train([str(CORPUS)], trainer)
    folder.mkdir(parents=True, exist_ok=True)
    tokenizer.save(str(folder / "tokenizer.json"), pretty=False)
    config = {"tokenizer_class": "PreTrainedTokenizerFast", "unk_token": "<unk>"}
    (folder / "tokenizer_config.json").write_text(json.dumps(config) + "\n")
    return tokenizer


def train_model(folder, tokenizer, bfloat16):
    torch.manual_seed(0)
    config = GPT2Config(
        vocab_size=tokenizer.get_vocab_size(),
        n_positions=8,
        n_embd=4,
        n_layer=1,
        n_head=2,
        bos_token_id=0,
        eos_token_id=0,
    )
    model = GPT2LMHeadModel(config)
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
    tokens = torch.tensor(tokenizer.encode(CORPUS.read_text()).ids)
    batches = tokens[: STEPS * 64].view(STEPS, 8, 8)
    log = []
    for step, batch in enumerate(batches, start=1):
        with torch.autocast("cpu", enabled=bfloat16):
            loss = model(batch, labels=batch).loss
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        log.append(f"iteration {step}/{STEPS} | lm loss: {loss.item():.7f} |\n")
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "train.log").write_text("".join(log))
    weights = {name: weight.detach() for name, weight in model.named_parameters()}
    save_file(weights, folder / "model.safetensors")


def draft(path, *flags):
    command = [sys.executable, "-B", "-m", "drafter", "--out", path, *flags]
    subprocess.run(command, cwd=DRAFTER, check=True)


def main():
    tokenizer = train_tokenizer(SAMPLES / "tokenizers/bpe64", 64)
    train_tokenizer(SAMPLES / "tokenizers/bpe96", 96)
    records = [json.dumps({"text": line}) for line in CORPUS.read_text().splitlines() if line]
    (SAMPLES / "text.jsonl").write_text("\n".join(records) + "\n")

    train_model(SAMPLES / "golden", tokenizer, bfloat16=False)
    train_model(SAMPLES / "runs/fp32", tokenizer, bfloat16=False)
    train_model(SAMPLES / "runs/bf16", tokenizer, bfloat16=True)

    draft(SAMPLES / "golden/run_drafts.pt")
    draft(SAMPLES / "drafts/batched_drafts.pt", "--batched")
    draft(SAMPLES / "drafts/int8_drafts.pt", "--int8-experts")


if __name__ == "__main__":
    main()
