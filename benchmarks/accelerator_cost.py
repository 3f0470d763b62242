"""What attaching costs a ResNet-50 and a small transformer on an accelerator. `make gpu` runs it.

Each side is timed over whole steps that end with a wait for the device, in shuffled pairs.
"""

import argparse
import contextlib

import torch
from timing import paired, seconds, show, use_scratch_folder
from torch import nn

import stepwatch as sw
from stepwatch._devices.finish import finish
from stepwatch._selftest.checks import place_named


def convolution(inputs, outputs, size, stride=1):
    layer = nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)
    return nn.Sequential(layer, nn.BatchNorm2d(outputs))


class Bottleneck(nn.Module):
    def __init__(self, inputs, width, stride):
        super().__init__()
        self.narrow = nn.Sequential(
            *(convolution(inputs, width, 1), nn.ReLU()),
            *(convolution(width, width, 3, stride), nn.ReLU()),
            convolution(width, 4 * width, 1),
        )
        same_shape = inputs == 4 * width and stride == 1
        self.fast_path = nn.Identity() if same_shape else convolution(inputs, 4 * width, 1, stride)

    def forward(self, images):
        return (self.narrow(images) + self.fast_path(images)).relu()


def resnet50(width):
    layers, channels = [convolution(3, width, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1)], width
    for stage, blocks in enumerate((3, 4, 6, 3)):
        for block in range(blocks):
            layers.append(Bottleneck(channels, width << stage, 2 if stage and not block else 1))
            channels = 4 * width << stage
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, 1000))


def transformer(width):
    block = nn.TransformerEncoderLayer(width, 4, 4 * width, batch_first=True)
    encoder = nn.TransformerEncoder(block, 6, enable_nested_tensor=False)
    return nn.Sequential(
        nn.Embedding(1000, width), encoder, nn.Linear(width, 1000), nn.Flatten(0, 1)
    )


def measure(name, model, inputs, place, steps, rounds):
    model, inputs = model.to(place), inputs.to(place)
    optimizer = torch.optim.SGD(model.parameters(), 1e-4, momentum=0.9)
    labels = torch.randint(1000, (len(model(inputs)),)).to(place)

    def train(count):
        for _ in range(count):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(inputs), labels).backward()
            optimizer.step()
        finish()

    def under(tool):
        def side():
            with tool():
                train(2)
                return seconds(lambda: train(steps)) / steps

        return side

    tools = {
        "nothing": (contextlib.nullcontext, rounds),
        "stepwatch": (lambda: sw.record(attach=True, quiet=True), rounds),
        "torch.profiler": (torch.profiler.profile, max(1, rounds // 6)),
    }
    for label, (tool, count) in tools.items():
        ratio, (low, high), base = paired(under(contextlib.nullcontext), under(tool), count)
        detail = f"{low:.3f} to {high:.3f}; a step of {base * 1e3:.1f} ms"
        if label == "stepwatch":
            show(f"{name}, {label} / bare", ratio, 1.005, detail)
        else:
            print(f"{f'{name}, {label} / bare':<36}{ratio:8.3f}{'':22}{detail}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tiny", action="store_true", help="only show that it runs")
    is_tiny, place = parser.parse_args().tiny, place_named(None)
    if place.type == "cpu":
        parser.exit(1, "No accelerator was found.\n")
    steps, rounds = (1, 1) if is_tiny else (10, 24)
    images = torch.randn(2, 3, 32, 32) if is_tiny else torch.randn(64, 3, 224, 224)
    tokens = torch.randint(1000, (2, 4) if is_tiny else (64, 256))
    with use_scratch_folder():
        measure("ResNet-50", resnet50(2 if is_tiny else 64), images, place, steps, rounds)
        measure("transformer", transformer(8 if is_tiny else 512), tokens, place, steps, rounds)
