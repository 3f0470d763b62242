"""A plain PyTorch script that knows nothing of stepwatch.

stepwatch run examples/torch_digits.py
"""

import argparse
import tempfile
from pathlib import Path

import torch
from sklearn.datasets import load_digits
from torch import nn
from torch.utils.data import DataLoader, Dataset, TensorDataset


class Jittered(Dataset):
    """Digits with noise, shifted by up to a pixel."""

    def __init__(self, images, labels):
        self.images, self.labels = images, labels

    def __len__(self):
        return len(self.images)

    def __getitem__(self, index):
        shift = torch.randint(-1, 2, (2,)).tolist()
        image = torch.roll(self.images[index], shift, dims=(1, 2))
        return image + 0.05 * torch.randn_like(image), self.labels[index]


def accuracy(model, loader, device):
    model.eval()
    right = 0
    with torch.no_grad():
        for images, labels in loader:
            right += (model(images.to(device)).argmax(1) == labels.to(device)).sum().item()
    model.train()
    return right / len(loader.dataset)


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--epochs", type=int, default=5)
    parser.add_argument("--workers", type=int, default=0)
    options = parser.parse_args()

    torch.manual_seed(0)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    digits = load_digits()
    order = torch.randperm(len(digits.images))
    images = torch.tensor(digits.images, dtype=torch.float32)[order, None] / 16
    labels = torch.tensor(digits.target)[order]
    train = DataLoader(
        Jittered(images[:1437], labels[:1437]), 32, shuffle=True, num_workers=options.workers
    )
    held_out = DataLoader(TensorDataset(images[1437:], labels[1437:]), 120)

    model = nn.Sequential(
        nn.Conv2d(1, 16, 3, padding=1),
        nn.ReLU(),
        nn.Conv2d(16, 32, 3, padding=1),
        nn.ReLU(),
        nn.Flatten(),
        nn.Linear(32 * 8 * 8, 10),
    ).to(device)
    optimizer = torch.optim.Adam(model.parameters(), 3e-3)
    criterion = nn.CrossEntropyLoss()

    with tempfile.TemporaryDirectory() as snapshots:
        for epoch in range(options.epochs):
            for batch, targets in train:
                optimizer.zero_grad()
                loss = criterion(model(batch.to(device)), targets.to(device))
                loss.backward()
                optimizer.step()
            print(f"epoch {epoch + 1}: accuracy {accuracy(model, held_out, device):.3f}")
            torch.save(model.state_dict(), Path(snapshots) / "model.pt")


if __name__ == "__main__":
    main()
