"""The optimizer and its schedule."""

import math

import torch


def build_optimizer(model, settings):
    decayed, exempt = [], []
    for parameter in model.parameters():
        if parameter.dim() >= 2:
            decayed.append(parameter)
        else:
            exempt.append(parameter)
    groups = [
        {"params": decayed, "weight_decay": 0.1},
        {"params": exempt, "weight_decay": 0.0},
    ]
    return torch.optim.AdamW(groups, lr=settings.learning_rate, betas=(0.9, 0.95))


def learning_rate_at(step, settings):
    if step <= 2:
        return settings.learning_rate * step / 2
    progress = (step - 2) / settings.steps
    return settings.learning_rate * 0.5 * (1 + math.cos(math.pi * progress))


def set_learning_rate(optimizer, step, settings):
    for group in optimizer.param_groups:
        group["lr"] = learning_rate_at(step, settings)
