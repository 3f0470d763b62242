"""Ways to fill memory that are often reported. Arguments: a problem's name, and "mended" or not.

A comment "cause: NAME" marks the line that a finding should name.
"""

import collections
import resource
import sys
import time

import numpy as np
import torch
from torch import nn

MENDED = "mended" in sys.argv
STEPS = 200
model = nn.Sequential(nn.Linear(4, 1024), nn.Tanh(), nn.Linear(1024, 1))
optimizer = torch.optim.SGD(model.parameters(), 1e-4)
rows = torch.randn(512, 4)  # a hidden layer's output takes 2 MiB


def learn(loss, **options):
    optimizer.zero_grad()
    loss.backward(**options)
    optimizer.step()
    time.sleep(0.02)


def allow(megabytes):
    with open("/proc/self/statm") as file:
        mapped = int(file.read().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (mapped + megabytes * 10**6,) * 2)


def kept_features():
    features = []
    for _ in range(STEPS):
        hidden = model[0](rows)
        learn(model[2](hidden).mean())
        features.append(hidden.mean().item() if MENDED else hidden.detach())  # cause: kept_features


def metric_with_graph():
    history = []
    for _ in range(STEPS):
        learn(model(rows).mean())
        error = model(rows + 1).abs().mean()
        history.append(error.item() if MENDED else error)  # cause: metric_with_graph


def hook_that_keeps():
    seen = collections.deque(maxlen=1 if MENDED else None)

    def keep(layer, inputs, output):
        seen.append(output.detach())  # cause: hook_that_keeps

    model[1].register_forward_hook(keep)
    for _ in range(STEPS):
        learn(model(rows).mean())


def replay_buffer():
    buffer = collections.deque(maxlen=10) if MENDED else []
    for step in range(STEPS):
        buffer.append((np.ones((512, 512)), step))  # cause: replay_buffer
        learn(model(rows).mean())


class Cached(torch.utils.data.Dataset):
    def __init__(self):
        self.cache = {}

    def __len__(self):
        return STEPS

    def __getitem__(self, index):
        key = index % 40 if MENDED else index  # a cache that levels off is no leak
        if key not in self.cache:
            self.cache[key] = torch.ones(1 << 17, 4)  # cause: sample_cache
        return self.cache[key][:512]


def sample_cache():
    for batch in torch.utils.data.DataLoader(Cached()):
        learn(model(batch).mean())


class Named(torch.utils.data.Dataset):
    def __init__(self):
        names = [f"{number:0200}" for number in range(1_500_000)]
        self.names = np.array(names, "S") if MENDED else names

    def __len__(self):
        return STEPS

    def __getitem__(self, index):
        count = sum(map(len, self.names[index * 7500 : (index + 1) * 7500]))  # cause: list_of_names
        return rows / count


def list_of_names():
    for batch in torch.utils.data.DataLoader(Named(), num_workers=1):
        learn(model(batch).mean())


def summed_in_validation():
    for _ in range(20):
        learn(model(rows).mean())
    allow(300)
    model.eval()
    total = 0
    with torch.set_grad_enabled(not MENDED):
        for batch in torch.utils.data.DataLoader([rows] * 400):
            total += model(batch).mean()  # cause: summed_in_validation


def large_batch():
    allow(300)
    for _ in range(20):
        learn(model(rows.repeat(1 if MENDED else 200, 1)).mean())  # cause: large_batch


def long_batch():
    allow(300)
    for length in [50] * 20 + [50 if MENDED else 20_000]:
        learn(model(torch.ones(8, length, 4)).mean())  # cause: long_batch


def validation_at_once():
    allow(300)
    for _ in range(20):
        learn(model(rows).mean())
    model.eval()
    with torch.no_grad():
        for batch in rows.repeat(200, 1).split(512 if MENDED else 10**6):
            model(batch)  # cause: validation_at_once


if __name__ == "__main__":
    globals()[sys.argv[1]]()
