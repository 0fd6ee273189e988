"""Train for a few seeded steps, log each, and save the weights."""

import torch

from tinygpt.checkpoint import save_checkpoint
from tinygpt.data import batches, load_tokens
from tinygpt.evaluate import validation_loss
from tinygpt.model import build_model
from tinygpt.optim import build_optimizer, set_learning_rate
from tinygpt.settings import Settings


def main():
    settings = Settings()
    torch.manual_seed(settings.seed)
    tokens, vocabulary_size = load_tokens()
    cut = int(len(tokens) * 0.9)
    training, held_out = tokens[:cut], tokens[cut:]
    model = build_model(vocabulary_size, settings)
    optimizer = build_optimizer(model, settings)
    stream = batches(training, settings)

    for step in range(1, settings.steps + 1):
        model.train()
        set_learning_rate(optimizer, step, settings)
        batch = next(stream)

        optimizer.zero_grad()
        loss = model(batch, labels=batch).loss
        loss.backward()
        norm = torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        print(f"iteration {step}/{settings.steps} | lm loss: {loss:.9f} | grad norm: {norm:.9f} |")
        if step % 4 == 0:
            print(f"held-out loss is {validation_loss(model, held_out, settings):.4f}")

    save_checkpoint(model)


if __name__ == "__main__":
    main()
