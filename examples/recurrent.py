"""A small gated recurrent network that reads scikit-learn's digits pixel by pixel.

One of its lines takes most of the time. `stepwatch explain examples/recurrent.py` finds it.
"""

import torch
from sklearn.datasets import load_digits
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

WIDTH = 128


class Reader(nn.Module):
    def __init__(self):
        super().__init__()
        self.pixels = nn.Embedding(64 * 17, 2 * WIDTH)  # by a pixel's place and its shade
        self.head = nn.Linear(WIDTH, 10)

    def forward(self, images):
        gates = self.pixels(images + 17 * torch.arange(64))
        state = torch.zeros(len(images), WIDTH)
        for place in range(64):
            keep, new = gates[:, place].chunk(2, dim=1)
            state = torch.lerp(new, state, torch.sigmoid(keep + 4))
        return self.head(state)


def main():
    torch.manual_seed(0)
    images, labels = (torch.tensor(one).long() for one in load_digits(return_X_y=True))
    loader = DataLoader(TensorDataset(images, labels), batch_size=64, shuffle=True)
    model = Reader()
    optimizer = torch.optim.Adam(model.parameters(), lr=0.02)
    for epoch in range(3):
        for inputs, targets in loader:
            loss = nn.functional.cross_entropy(model(inputs), targets)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        print(f"epoch {epoch + 1}: loss {loss.item():.4f}")


if __name__ == "__main__":
    main()
