"""Three ways to feed a PyTorch model, raced on scikit-learn's digits.

python examples/feeds_torch.py [BATCHES]
stepwatch bench examples/feeds_torch.py:loader --step examples/feeds_torch.py:step --workers 0,1,2
"""

import sys

import torch
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import stepwatch as sw

BATCH = 30

digits = load_digits()
parts = train_test_split(
    (digits.data / 16).astype("float32"), digits.target, test_size=0.2, random_state=0
)
train_x, test_x, train_y, test_y = map(torch.tensor, parts)
train_x, test_x = train_x - train_x.mean(0), test_x - train_x.mean(0)
dataset = TensorDataset(train_x, train_y)


class Learner:
    def __init__(self):
        torch.manual_seed(0)
        self.model = nn.Sequential(nn.Linear(64, 15))
        for inputs, outputs in ((15, 30), (30, 50), (50, 10)):
            self.model.extend([nn.ReLU(), nn.Dropout(0.1), nn.Linear(inputs, outputs)])
        self.optimizer = torch.optim.Adam(self.model.parameters(), 0.003)

    def __call__(self, batch):
        self.optimizer.zero_grad()
        nn.functional.cross_entropy(self.model(batch[0]), batch[1]).backward()
        self.optimizer.step()

    def accuracy(self):
        return (self.model.eval()(test_x).argmax(1) == test_y).float().mean()


loader, step = DataLoader(dataset, BATCH, shuffle=True), Learner()

if __name__ == "__main__":
    with_worker = DataLoader(dataset, BATCH, shuffle=True, num_workers=1, persistent_workers=True)
    feeds = {
        "DataLoader": (loader, step),
        "with a worker": (with_worker, Learner()),
        "tensor slices": (sw.batches(train_x, train_y, batch_size=BATCH, shuffle=True), Learner()),
    }
    print(sw.bench(feeds, batches=int(sys.argv[1]) if sys.argv[1:] else 4000))
    for name, (_, learner) in feeds.items():
        print(f"validation accuracy, {name}: {learner.accuracy():.3f}")
