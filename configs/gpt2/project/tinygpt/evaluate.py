"""The loss on text that the model is not trained on."""

import torch


def validation_loss(model, tokens, settings):
    model.eval()
    batch = tokens[: 2 * settings.context].view(2, settings.context)
    with torch.no_grad():
        return model(batch, labels=batch).loss.item()
