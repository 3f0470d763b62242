"""Compiled jobs that recompile, and one that doesn't. It prints their reports."""

import json
import time

import never_busy  # noqa: F401
import torch
from torch import nn

import stepwatch as sw

graphs = []


def backend(graph, inputs):
    graphs.append(graph)
    time.sleep(0.2)
    return graph


class Model(nn.Linear):
    def forward(self, inputs, depth):
        return torch.Tensor.to(super().forward(inputs), torch.float64) * depth


def job(cause):
    student = torch.compile(Model(3, 3), backend=backend, dynamic=False, fullgraph=True)
    teacher = nn.Sequential(nn.Linear(3, 3), nn.ReLU())
    teacher[0].register_forward_hook(lambda *_: time.sleep(0.03))
    for number in range(21):
        inputs = teacher(torch.ones(4 + number // 3 * (cause == "shape"), 3))
        student(inputs, 2 + number // 3 * (cause == "value")).sum().backward()  # the step


reports = {}
for cause in ("shape", "value", "none"):
    torch.compiler.reset()
    graphs.clear()
    with sw.record(attach=True, quiet=True) as run:
        job(cause)
    reports[cause] = run.report().to_dict() | {"graphs": len(graphs)}
print(json.dumps(reports))
