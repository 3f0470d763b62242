"""Two ranks on the simulated device. Forward queues 20 ms, backward 40, a collective 10."""

import contextlib
import json
import os
import sys
import time

import simdevice
import torch
import torch.distributed as distributed
from device_parts import DEVICE, Layer, optimizer_of
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.utils.data import DataLoader

COSTS, RANK = json.loads(sys.argv[1]), int(os.environ["RANK"])


def load(rows):
    if RANK == 1:
        time.sleep(COSTS.get("late", 0) / 1000)  # the slow line
    return torch.ones(len(rows), 3)


def stick(*_):
    if RANK == 1 and step == COSTS.get("hangs_at"):
        time.sleep(600)  # the stuck line


torch.accelerator.set_device_index(RANK)
distributed.init_process_group(simdevice.BACKEND)
model = Layer(ms=20)
model.register_forward_hook(stick)
if COSTS["kind"] == "ddp":
    model = torch.nn.parallel.DistributedDataParallel(model)
elif COSTS["kind"] == "fsdp":
    fully_shard(model, mesh=init_device_mesh(DEVICE, (2,)))
optimizer = optimizer_of(model.parameters(), ms=10)
simdevice.collectives_take(COSTS.get("exchange", 10))
# The optimizer's imports may leave one rank seconds behind. A barrier would count as `sync`.
store = distributed.distributed_c10d._get_default_store()
store.set(f"ready {RANK}", "")
store.wait(["ready 0", "ready 1"])
for step, batch in enumerate(DataLoader(range(240), 4, collate_fn=load)):
    updates = (step + 1) % COSTS.get("accumulate", 1) == 0
    skips = COSTS.get("no_sync") and not updates
    with model.no_sync() if skips else contextlib.nullcontext():
        loss = model(batch.to(DEVICE, non_blocking=True)).sum()
        loss.backward()  # the backward pass
    if COSTS["kind"] == "by hand":
        distributed.all_reduce(model.weight.grad)
    if updates:
        optimizer.step()
        optimizer.zero_grad()
    loss.item()
distributed.destroy_process_group()
