"""Plain PyTorch with planted costs. Arguments: workers, start method, "persistent" or not."""

import hashlib
import random
import sys
import time

import torch
from planted import own, tell, waits
from torch import nn
from torch.utils.data import DataLoader, Dataset


class Noisy(Dataset):
    def __init__(self, count):
        self.count = count

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        time.sleep(0.01)
        return torch.randn(4) + index / 100 + random.random()


class Slow(nn.Module):
    def forward(self, inputs):
        time.sleep(0.04)
        if inputs.requires_grad:
            inputs.register_hook(lambda _: time.sleep(0.08))
        return inputs

    def __getstate__(self):
        time.sleep(0.2)
        return super().__getstate__()


def main(workers, method, persistent):
    torch.manual_seed(0)
    random.seed(0)
    options = {}
    if workers:
        options = {"multiprocessing_context": method, "persistent_workers": persistent}
    train = DataLoader(Noisy(118), 8, shuffle=True, num_workers=workers, **options)
    model = nn.Sequential(nn.Linear(4, 4), nn.Dropout(), Slow())
    optimizer = torch.optim.Adam(model.parameters())
    optimizer.register_step_post_hook(lambda *_: time.sleep(0.01))
    for _ in range(2):
        for batch in waits(train):
            with own("forward"):
                loss = model(batch).square().mean()
            with own("backward"):
                loss.backward()
            with own("optimizer"):
                optimizer.step()
                optimizer.zero_grad()
        with own("validation"), torch.no_grad():
            for batch in DataLoader(Noisy(16), 8):
                model(batch)
        with own("checkpoint"):
            torch.save(model, "model.pt")
    weights = hashlib.sha256(model[0].weight.detach().numpy().tobytes()).hexdigest()
    tell(outcome=[weights, random.random(), torch.rand(1).item()])


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2], sys.argv[3] == "persistent")
