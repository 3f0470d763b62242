"""Trains jobs composed from torch's features: before stepwatch is imported, then inside a run.

The arguments are seeds. Prints each job's features, and what differed between its two runs.
"""

import collections
import contextlib
import functools
import json
import random
import sys
import time
import warnings

import numpy as np
import torch
from torch import distributed, nn
from torch.distributed.fsdp import fully_shard
from torch.utils import checkpoint, data

CALLS = collections.Counter()


def counting(cls):
    """Counts what is asked of the class's objects, besides what its own methods count."""

    def counted(name, method):
        def call(self, *arguments):
            CALLS[f"{cls.__name__}.{name}"] += 1
            return method(self, *arguments)

        return call

    for name in ("__len__", "__iter__", "__getitem__", "__repr__", "__eq__", "__hash__"):
        if getattr(cls, name, None):
            setattr(cls, name, counted(name, getattr(cls, name)))
    return cls


@counting
class Rows(data.Dataset):
    def __len__(self):
        random.random()
        return 48

    def __getitem__(self, index):
        return torch.randn(8) + index + np.random.rand()

    @property
    def num_rows(self):
        CALLS["num_rows"] += 1


@counting
class Stream(data.IterableDataset):
    def __iter__(self):
        return (torch.randn(8) for _ in range(48))


@counting
class Buckets(data.Sampler):
    def __iter__(self):
        return iter(torch.randperm(48).view(-1, 4).tolist())

    def __len__(self):
        return len(list(iter(self)))


class Doubled(torch.autograd.Function):
    @staticmethod
    def forward(context, inputs):
        CALLS["function"] += 1
        return inputs * 2

    @staticmethod
    def backward(context, gradient):
        return gradient * 2


class Symmetric(nn.Module):
    def forward(self, weight):
        CALLS["parametrization"] += 1
        return weight + weight.T


def saving_products():
    return checkpoint.create_selective_checkpoint_contexts([torch.ops.aten.addmm.default])


LOADERS = {
    "shuffled": lambda: data.DataLoader(Rows(), 4, shuffle=True),
    "weighted": lambda: data.DataLoader(Rows(), 4, sampler=data.WeightedRandomSampler([1] * 9, 48)),
    "buckets": lambda: data.DataLoader(Rows(), batch_sampler=Buckets()),
    "subset": lambda: data.DataLoader(data.Subset(Rows(), range(48)), 4),
    "stream": lambda: data.DataLoader(Stream(), 4),
}
CHECKPOINTING = {
    "none": lambda block, x: block(x),
    "reentrant": functools.partial(checkpoint.checkpoint, use_reentrant=True),
    "hooks": functools.partial(checkpoint.checkpoint, use_reentrant=False),
    "sequential": lambda block, x: checkpoint.checkpoint_sequential(block, 2, x, False),
    "selective": functools.partial(
        checkpoint.checkpoint, use_reentrant=False, context_fn=saving_products
    ),
}
TRACERS = {
    "none": lambda block, x: None,
    "jit": lambda block, x: str(torch.jit.trace(block, x).graph.findAllNodes("aten::linear")),
    "fx": lambda block, x: torch.fx.symbolic_trace(block).code,
    "export": lambda block, x: len(torch.export.export(block, (x,)).graph.nodes),
}
WEIGHTS = {
    "plain": lambda layer: None,
    "symmetric": lambda layer: nn.utils.parametrize.register_parametrization(
        layer, "weight", Symmetric()
    ),
    "spectral": nn.utils.parametrizations.spectral_norm,
    "sharded": fully_shard,
}
CHOICES = {
    "loader": LOADERS,
    "checkpointing": CHECKPOINTING,
    "tracer": TRACERS,
    "weights": WEIGHTS,
    "autocast": (False, True),
    "hooks": (False, True),
    "optimizer": ("SGD", "AdamW"),
}


@counting
class Model(nn.Module):
    def __init__(self, run_block):
        super().__init__()
        self.first, self.last, self.run_block = nn.Linear(8, 8), nn.Linear(8, 8), run_block
        self.block = nn.Sequential(nn.Linear(8, 8), nn.Tanh(), nn.Dropout(), nn.Linear(8, 8))

    def forward(self, inputs):
        time.sleep(0.005)  # so that the run can afford to time layers
        return self.last(Doubled.apply(self.run_block(self.block, self.first(inputs))))


def train(features):
    model, traced = Model(CHECKPOINTING[features["checkpointing"]]), []
    WEIGHTS[features["weights"]](model.last)
    if features["hooks"]:
        model.first.register_forward_hook(lambda *_: CALLS.update(["forward hook"]))
        model.last.register_full_backward_hook(lambda *_: CALLS.update(["backward hook"]))
    optimizer = getattr(torch.optim, features["optimizer"])(model.parameters(), 1e-4)
    loader = LOADERS[features["loader"]]()
    for _ in range(2):
        for batch in loader:
            optimizer.zero_grad()
            with torch.autocast("cpu", enabled=features["autocast"]):
                loss = model(batch).square().mean()
            loss.backward()
            optimizer.step()
        traced.append(TRACERS[features["tracer"]](model.block.eval(), torch.ones(4, 8)))
        model.train()
    return model, traced


def outcome(features, around):
    for seed in (random.seed, np.random.seed, torch.manual_seed):
        seed(0)
    CALLS.clear()
    with torch.profiler.profile() as profiler, around:
        model, traced = train(features)
    events = profiler.profiler.kineto_results.events()
    weights = [getattr(one, "_local_tensor", one) for one in model.parameters()]
    return {
        "calls": dict(CALLS),
        "operators": collections.Counter(one.name() for one in events),
        "weights": [one.detach().numpy().tobytes() for one in weights],
        "random state": (random.random(), np.random.rand(), torch.rand(1).item()),
        "traces": traced,
    }


def difference(plain, timed):
    if not isinstance(plain, dict):
        return "differs"
    return {key: (plain.get(key), timed.get(key)) for key, _ in plain.items() ^ timed.items()}


warnings.simplefilter("ignore")
distributed.init_process_group("gloo", store=distributed.HashStore(), rank=0, world_size=1)
jobs = []
for seed in map(int, sys.argv[1:]):
    choose = random.Random(seed).choice
    jobs.append({feature: choose(list(options)) for feature, options in CHOICES.items()})
for job in jobs:  # torch's first use of a feature runs operators of its own
    train(job)
plains = [outcome(job, contextlib.nullcontext()) for job in jobs]

import stepwatch as sw  # noqa: E402

for job, plain in zip(jobs, plains, strict=True):
    timed = outcome(job, sw.record(attach=True, quiet=True))
    changed = {key: difference(plain[key], timed[key]) for key in plain if plain[key] != timed[key]}
    report = sw.load().to_dict()
    seen = {"steps": report["train"]["steps"], "layers": len(report["layers"])}
    print(json.dumps({"features": job, "changed": changed, **seen}))
