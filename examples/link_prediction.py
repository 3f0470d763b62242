"""Link prediction with negative sampling on a generated graph, marked by hand.

python examples/link_prediction.py
"""

import logging
import random

import torch
from torch import nn

import stepwatch as sw

NODES, COMMUNITIES, EDGES = 600, 12, 8000


def make_edges():
    """Edges that stay inside communities, so that there is something to learn."""
    edges = set()
    while len(edges) < EDGES:
        node = random.randrange(NODES)
        other = random.randrange(node % COMMUNITIES, NODES, COMMUNITIES)
        if node < other:
            edges.add((node, other))
    return random.sample(sorted(edges), EDGES)


@sw.phase("negative sampling")
def corrupt(edges, known):
    """For each edge, one from the same node that the graph doesn't have."""
    negatives = []
    for node, _ in edges.tolist():
        other = random.randrange(NODES)
        while (min(node, other), max(node, other)) in known:
            other = random.randrange(NODES)
        negatives.append((node, other))
    return torch.tensor(negatives)


def score(embedding, edges):
    return (embedding(edges[:, 0]) * embedding(edges[:, 1])).sum(dim=1)


def main():
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    random.seed(0)
    torch.manual_seed(0)
    edges = make_edges()
    known = set(edges)
    train, held_out = torch.tensor(edges[:7000]).split(500), torch.tensor(edges[7000:]).split(500)
    embedding = nn.Embedding(NODES, 16)
    nn.init.normal_(embedding.weight, std=0.1)
    optimizer = torch.optim.Adam(embedding.parameters(), 0.02)

    with sw.record("link-prediction"):
        for epoch in sw.epochs(12):
            for positives in sw.steps(train, unit="edges"):
                negatives = corrupt(positives, known)
                with sw.phase("forward"):
                    margin = score(embedding, positives) - score(embedding, negatives)
                    loss = nn.functional.softplus(-margin).mean()
                with sw.phase("backward"):
                    loss.backward()
                with sw.phase("optimizer"):
                    optimizer.step()
                    optimizer.zero_grad()
                sw.log(loss=loss)
            if epoch % 4 == 3:
                for positives in sw.steps(held_out, "validation"):
                    with torch.no_grad():
                        negatives = corrupt(positives, known)
                        wins = score(embedding, positives) > score(embedding, negatives)
                    sw.log(auc=wins.float().mean())


if __name__ == "__main__":
    main()
