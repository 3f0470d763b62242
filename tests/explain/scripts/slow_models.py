"""Models with a mistake that is often reported. Arguments: a model's name, and "mended" or not.

A comment "cause: NAME" marks each line that a finding on that model may name.
"""

import math
import sys

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

MENDED = "mended" in sys.argv
torch.manual_seed(0)


def time_steps():
    layer, series = nn.Linear(8, 256), torch.randn(32, 96, 8)

    def loss():
        wide, state = layer(series), 0
        moments = wide.unbind(1) if MENDED else None
        for t in range(96):
            state = state * 0.5 + (moments[t] if MENDED else wide[:, t])  # cause: time_steps
        return state.mean()

    return layer, loss


def growing_output():
    cell, inputs = nn.Linear(4, 1024), torch.randn(150, 32, 4)

    def loss():
        outputs, parts = torch.zeros(0, 32, 1024), []
        for moment in cell(inputs).unbind():
            if MENDED:
                parts.append(moment[None])
            else:
                outputs = torch.cat([outputs, moment[None]])  # cause: growing_output
        return (torch.cat(parts) if MENDED else outputs).mean()

    return cell, loss


def loss_by_sample():
    layer, rows, labels = nn.Linear(32, 10), torch.randn(128, 32), torch.randint(10, (128,))

    def loss():
        scores, total = layer(rows), 0
        if MENDED:
            return F.cross_entropy(scores, labels)
        for score, label in zip(scores, labels, strict=True):  # cause: loss_by_sample
            total = total + F.cross_entropy(score, label)
        return total / len(rows)

    return layer, loss


def attention():
    layer, tokens = nn.Linear(16, 3 * 16), torch.randn(2, 4, 768, 16)

    def loss():
        query, key, value = layer(tokens).chunk(3, -1)
        if MENDED:
            return F.scaled_dot_product_attention(query, key, value).mean()
        scores = query @ key.transpose(-1, -2) / 4  # cause: attention
        weights = scores.softmax(-1)  # cause: attention
        return (weights @ value).mean()  # cause: attention

    return layer, loss


def layer_norm():
    layer, rows = nn.Linear(8, 512), torch.randn(4096, 8)

    def loss():
        x = layer(rows)
        if MENDED:
            return F.layer_norm(x, (512,)).sum()
        mean = x.mean(-1, keepdim=True)  # cause: layer_norm
        spread = x.var(-1, keepdim=True, unbiased=False)  # cause: layer_norm
        return ((x - mean) / torch.sqrt(spread + 1e-5)).sum()  # cause: layer_norm

    return layer, loss


def doubles():
    kind = torch.float32 if MENDED else torch.float64  # cause: doubles
    model = nn.Sequential(nn.Linear(512, 512), nn.ReLU(), nn.Linear(512, 512)).to(kind)
    rows = torch.randn(1024, 512, dtype=kind)
    return model, lambda: model(rows).mean()


def converted_table():
    layer, table = nn.Linear(2048, 1), torch.randn(2048, 2048)
    table = table if MENDED else table.double()
    return layer, lambda: layer(table.float()).mean()  # cause: converted_table


def one_hot():
    layer, ids = nn.Linear(8000, 128, bias=False), torch.randint(8000, (512,))

    def loss():
        if MENDED:
            return F.embedding(ids, layer.weight.T).mean()
        return layer(F.one_hot(ids, 8000).float()).mean()  # cause: one_hot

    return layer, loss


def hooks():
    layer, rows = nn.Linear(256, 256), torch.randn(256, 256)

    def loss():
        handle = layer.register_forward_hook(lambda _, __, out: out.std() and None)  # cause: hooks
        result = layer(rows).mean()
        if MENDED:
            handle.remove()
        return result

    return layer, loss


def recomputed():
    model = nn.Sequential(*[nn.Linear(512, 512) for _ in range(4)], nn.Tanh())
    rows = torch.randn(512, 512)

    def loss():
        if MENDED:
            return model(rows).mean()
        return checkpoint(model, rows, use_reentrant=False).mean()  # cause: recomputed

    return model, loss


def heads():
    count, width = (1, 192) if MENDED else (48, 4)
    model = nn.ModuleList(nn.Linear(16, width) for _ in range(count))
    rows = torch.randn(16, 16)

    def loss():
        return torch.cat([head(rows).tanh() for head in model], -1).mean()  # cause: heads

    return model, loss


def gelu():
    layer, rows, scale = nn.Linear(8, 1024), torch.randn(2048, 8), math.sqrt(2 / math.pi)

    def loss():
        x = layer(rows)
        if MENDED:
            return F.gelu(x, approximate="tanh").sum()
        return (0.5 * x * (1 + torch.tanh(scale * (x + 0.044715 * x**3)))).sum()  # cause: gelu

    return layer, loss


def graph_convolution():
    layer, features = nn.Linear(16, 32), torch.randn(4000, 16)
    edges = (torch.rand(4000, 4000) < 0.002).float()
    edges = edges.to_sparse() if MENDED else edges
    return layer, lambda: (edges @ layer(features)).mean()  # cause: graph_convolution


def large_embedding():
    table = nn.Embedding(200_000, 32, sparse=MENDED)
    return table, lambda: table(torch.randint(200_000, (256,))).mean()  # cause: large_embedding


def lstm_cell():
    model, inputs = (nn.LSTM if MENDED else nn.LSTMCell)(32, 32), torch.randn(200, 8, 32)

    def loss():
        if MENDED:
            return model(inputs)[1][0].mean()
        state = None
        for moment in inputs:
            state = model(moment, state)  # cause: lstm_cell
        return state[0].mean()

    return model, loss


def denormals():
    torch.set_flush_denormal(MENDED)
    layer, rows = nn.Linear(256, 256), torch.full((256, 256), 1e-40)
    return layer, lambda: layer(rows).mean()  # cause: denormals


if __name__ == "__main__":
    trained, loss_of = globals()[sys.argv[1]]()
    optimizer = torch.optim.SGD(trained.parameters(), 1e-4)
    for _ in range(60):
        optimizer.zero_grad()
        loss_of().backward()
        optimizer.step()
