"""The demo's job: a NumPy network on scikit-learn's digits, with a slow augmentation."""

from __future__ import annotations

import math
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.datasets import load_digits

import stepwatch as sw

Array = NDArray[Any]

EPOCHS, BATCH_SIZE, HIDDEN, LEARNING_RATE = 8, 64, 512, 0.2
SIDE, CENTRE, MOST_TILT = 8, 3.5, 0.2


def rotate(image: Array, angle: float) -> Array:
    """Pixel by pixel in Python, as a first version often is."""
    rotated = np.zeros_like(image)
    for row in range(SIDE):
        for column in range(SIDE):
            y, x = row - CENTRE, column - CENTRE
            from_row = round(CENTRE + y * math.cos(angle) - x * math.sin(angle))
            from_column = round(CENTRE + y * math.sin(angle) + x * math.cos(angle))
            if 0 <= from_row < SIDE and 0 <= from_column < SIDE:
                rotated[row, column] = image[from_row, from_column]
    return rotated


class Loader:
    def __init__(self, images: Array, labels: Array, random: np.random.Generator) -> None:
        self.images, self.labels, self.random = images, labels, random

    def __iter__(self) -> Iterator[tuple[Array, Array]]:
        order = self.random.permutation(len(self.images))
        for first in range(0, len(order), BATCH_SIZE):
            chosen = order[first : first + BATCH_SIZE]
            angles = self.random.uniform(-MOST_TILT, MOST_TILT, len(chosen))
            images = np.stack(list(map(rotate, self.images[chosen], angles)))
            yield images.reshape(len(chosen), -1), self.labels[chosen]


class Network:
    def __init__(self, random: np.random.Generator) -> None:
        self.first = random.normal(0, 0.15, (SIDE * SIDE, HIDDEN))
        self.second = random.normal(0, 0.05, (HIDDEN, 10))

    @sw.phase("forward")
    def forward(self, inputs: Array) -> tuple[Array, Array]:
        hidden = np.maximum(inputs @ self.first, 0)
        scores = hidden @ self.second
        odds = np.exp(scores - scores.max(axis=1, keepdims=True))
        return hidden, odds / odds.sum(axis=1, keepdims=True)

    def learn(self, inputs: Array, labels: Array) -> float:
        hidden, chances = self.forward(inputs)
        with sw.phase("backward"):
            error = (chances - np.eye(10)[labels]) / len(labels)
            second_gradient = hidden.T @ error
            first_gradient = inputs.T @ ((error @ self.second.T) * (hidden > 0))
        with sw.phase("optimizer"):
            self.first -= LEARNING_RATE * first_gradient
            self.second -= LEARNING_RATE * second_gradient
        return float(-np.log(chances[np.arange(len(labels)), labels]).mean())


def main() -> None:
    digits, random = load_digits(), np.random.default_rng(0)
    order = random.permutation(len(digits.images))
    images, labels = digits.images[order] / 16, digits.target[order]
    split = len(images) * 4 // 5
    loader, network = Loader(images[:split], labels[:split], random), Network(random)
    held_out = [(images[split:].reshape(-1, SIDE * SIDE), labels[split:])]
    with sw.record("demo", quiet=True) as run:
        for _ in sw.epochs(EPOCHS):
            for inputs, targets in sw.steps(loader):
                sw.log(loss=network.learn(inputs, targets))
            for inputs, targets in sw.steps(held_out, "validation"):
                sw.log(accuracy=(network.forward(inputs)[1].argmax(axis=1) == targets).mean())
    run.report()._show(sys.stdout)
