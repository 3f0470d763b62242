"""A dataset and a layer with planted costs, for the trainers."""

import time

import torch
from planted import own, plant


class Samples(torch.utils.data.Dataset):
    def __init__(self, count, phase="data", scale=1):
        self.count, self.phase, self.scale = count, phase, scale

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        plant(self.phase, self.scale * 0.025)
        return {"input_ids": torch.full((5,), index / 50), "labels": torch.ones(1)}


class Slow(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(5, 1)

    def forward(self, input_ids, labels):
        with own("forward" if torch.is_grad_enabled() else "validation"):
            time.sleep(0.08)
            loss = (self.layer(input_ids) - labels).square().mean()  # its first call is slow
        if loss.requires_grad:
            loss.register_hook(lambda _: plant("backward", 0.12))
        return {"loss": loss}

    def state_dict(self, *args, **kwargs):
        with own("checkpoint"):
            time.sleep(0.4)
        return super().state_dict(*args, **kwargs)
