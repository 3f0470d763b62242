"""`sw.fit` with PyTorch. Run it again with more epochs, and it goes on from its last snapshot.

python examples/fit_torch.py [EPOCHS]
"""

import sys

import torch
from sklearn.datasets import load_digits
from torch import nn
from torch.utils.data import DataLoader, TensorDataset, random_split

import stepwatch as sw

torch.manual_seed(0)
images, labels = load_digits(return_X_y=True)
digits = TensorDataset(torch.tensor(images / 16, dtype=torch.float32), torch.tensor(labels))
train, held_out = random_split(digits, [1437, 360])
model = nn.Sequential(nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, 10))
optimizer = torch.optim.Adam(model.parameters(), 5e-3)


def measure(batch):
    images, labels = batch
    scores = model(images)
    accuracy = (scores.argmax(1) == labels).float().mean()
    return {"loss": nn.functional.cross_entropy(scores, labels), "accuracy": accuracy}


def train_step(batch):
    metrics = measure(batch)
    optimizer.zero_grad()
    metrics["loss"].backward()
    optimizer.step()
    return metrics


def save(path):
    torch.save([model.state_dict(), optimizer.state_dict()], path)


def load(path):
    for part, state in zip((model, optimizer), torch.load(path), strict=True):
        part.load_state_dict(state)


result = sw.fit(
    train_step,
    DataLoader(train, 32, shuffle=True),
    torch.no_grad()(measure),
    DataLoader(held_out, 128),
    epochs=int(sys.argv[1]) if sys.argv[1:] else 10,
    tensorboard="tensorboard",
    tensorboard_after=20,
    save=save,
    load=load,
    save_every=2,
)
print(f"accuracy {result.history[-1]['validation']['accuracy']:.3f}")
