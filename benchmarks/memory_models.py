"""`memory_models.py NAME BATCH STEPS` trains a model, and prints the kernel's peaks."""

import ctypes
import json
import sys
from pathlib import Path

import torch
from torch import nn


def cnn(batch):
    blocks = (
        nn.Sequential(nn.Conv2d(32, 32, 3, padding=1), nn.BatchNorm2d(32), nn.ReLU())
        for _ in range(6)
    )
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(32, 10)
    model = nn.Sequential(nn.Conv2d(3, 32, 3, padding=1), *blocks, *head)
    return model, lambda: model(torch.randn(batch, 3, 48, 48)).logsumexp(1).mean()


def transformer(batch):
    layer = nn.TransformerEncoderLayer(128, 4, 512, dropout=0.0, batch_first=True)
    model = nn.Sequential(nn.Embedding(2000, 128), nn.TransformerEncoder(layer, 4))
    model.append(nn.Linear(128, 2000))

    def loss():
        ids = torch.randint(2000, (batch, 128))
        return nn.functional.cross_entropy(model(ids).flatten(0, 1), ids.flatten())

    return model, loss


def lora(batch):
    import peft
    import transformers

    sizes = {"hidden_size": 256, "intermediate_size": 512, "num_hidden_layers": 3}
    config = transformers.LlamaConfig(vocab_size=4000, num_attention_heads=4, **sizes)
    model = peft.get_peft_model(transformers.LlamaForCausalLM(config), peft.LoraConfig(r=8))

    def loss():
        ids = torch.randint(4000, (batch, 128))
        return model(input_ids=ids, labels=ids).loss

    return model, loss


def recurrent(batch):
    model = nn.GRU(32, 192, 2, batch_first=True)
    return model, lambda: model(torch.randn(batch, 100, 32))[0].square().mean()


def resident(field):
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) << 10 for line in lines if line.startswith(field))


def main(name, batch, steps):
    torch.set_num_threads(1)
    model, loss_of = globals()[name](batch)
    optimizer = torch.optim.AdamW(one for one in model.parameters() if one.requires_grad)
    for _ in range(steps):
        optimizer.zero_grad()
        loss_of().backward()
        optimizer.step()
    ctypes.CDLL(None).malloc_trim(0)
    process, at_rest = resident("VmHWM"), resident("VmRSS")
    kept = [*model.parameters(), *(one.grad for one in optimizer.state)]
    kept += (one for state in optimizer.state.values() for one in state.values())
    tensors = process - at_rest + sum(one.nbytes for one in kept)
    print(json.dumps({"process": process, "tensors": tensors}))


if __name__ == "__main__":
    main(sys.argv[1], *map(int, sys.argv[2:]))
