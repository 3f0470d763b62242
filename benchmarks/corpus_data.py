"""Small synthetic data sets, in the file formats that public training scripts read.

Each function in `KINDS` takes a seeded generator and its sizes, and yields (file name, bytes).
"""

import gzip
import io
import pickle
import struct

import numpy as np


def _lines(rows, separator=" "):
    return "".join(separator.join(map(str, row)) + "\n" for row in rows).encode()


def _idx(array):
    return struct.pack(f">I{array.ndim}I", 0x800 + array.ndim, *array.shape) + array.tobytes()


def mnist(random, train, test, zipped=False):
    patterns = random.integers(0, 2, (10, 28, 28)) * 200
    for split, count in ("train", train), ("t10k", test):
        labels = random.integers(0, 10, count, np.uint8)
        images = (patterns[labels] + random.integers(0, 56, (count, 28, 28))).astype(np.uint8)
        for part, array in ("images-idx3", images), ("labels-idx1", labels):
            name, content = f"{split}-{part}-ubyte", _idx(array)
            yield (f"{name}.gz", gzip.compress(content, 1, mtime=0)) if zipped else (name, content)


def photos(random, folders, width, height):
    """`folders` gives the number of JPEG files in each."""
    from PIL import Image

    pool = []
    for _ in range(4):
        coarse = random.integers(0, 256, (height // 4, width // 4, 3), np.uint8)
        Image.fromarray(coarse).resize((width, height)).save(file := io.BytesIO(), "JPEG")
        pool.append(file.getvalue())
    for folder, count in folders.items():
        for number in range(count):
            yield f"{folder}/{number}.jpg", pool[number % len(pool)]


def text(random, files, vocabulary):
    """`files` gives the number of lines in each. A line has 19 words: 20 tokens with its end."""
    for name, count in files.items():
        words = random.zipf(1.2, (count, 19)) % vocabulary
        yield name, _lines([f"w{word}" for word in line] for line in words)


def tokens(random, files, vocabulary):
    """`files` gives the number of 16-bit tokens in each."""
    for name, count in files.items():
        yield name, (random.zipf(1.2, count) % vocabulary).astype(np.uint16).tobytes()
    yield "meta.pkl", pickle.dumps({"vocab_size": vocabulary})


def names(random, count):
    letters = list("abcdefghijklmnopqrstuvwxyz")
    yield (
        "names.txt",
        _lines((random.choice(letters, n) for n in random.integers(3, 13, count)), ""),
    )


def cora(random, nodes, features, edges):
    bags = (random.random((nodes, features)) < 0.02).astype(int).tolist()
    rows = ([node, *bag, f"topic{node % 7}"] for node, bag in enumerate(bags))
    yield "cora.content", _lines(rows, "\t")
    yield "cora.cites", _lines(random.integers(0, nodes, (edges, 2)), "\t")


def molecules(random, name, graphs):
    """Rings of labelled nodes, in the TUDataset format, which counts from 1."""
    edges, owners = [], []
    for graph, size in enumerate(random.integers(10, 29, graphs), 1):
        ring = list(range(len(owners) + 1, len(owners) + size + 1))
        for one, other in zip(ring, ring[1:] + ring[:1], strict=True):
            edges += [(one, other), (other, one)]
        owners += [[graph]] * size
    yield f"{name}_A.txt", _lines(edges, ", ")
    yield f"{name}_graph_indicator.txt", _lines(owners)
    yield f"{name}_node_labels.txt", _lines(random.integers(0, 7, (len(owners), 1)))
    yield f"{name}_graph_labels.txt", _lines(random.integers(0, 2, (graphs, 1)))


def masked_photos(random, count, side):
    from PIL import Image

    for number in range(count):
        pixels = random.integers(0, 256, (side, side, 3), np.uint8)
        for name, array in (
            (f"imgs/{number}", pixels),
            (f"masks/{number}_mask", pixels[..., 0] > 99),
        ):
            Image.fromarray(array.astype(np.uint8)).save(file := io.BytesIO(), "PNG")
            yield f"{name}.png", file.getvalue()


def spectrograms(random, speakers):
    listed = [[f"p{n}", random.random(256, np.float32), f"p{n}.npy"] for n in range(speakers)]
    yield "train.pkl", pickle.dumps(listed)
    for *_, name in listed:
        np.save(file := io.BytesIO(), random.random((200, 80), np.float32))
        yield name, file.getvalue()


def clicks(random, users, items):
    rows = ((user + 1, random.integers(items) + 1) for user in range(users) for _ in range(30))
    yield "clicks.txt", _lines(rows)


def sine_waves(random, count, length):
    import torch

    waves = np.sin((np.arange(length) + random.integers(-80, 80, (count, 1))) / 20)
    # The script wants a NumPy array, which a recent torch loads only if it is told to.
    torch.save(waves, file := io.BytesIO())
    yield "traindata.pt", file.getvalue()


MAKERS = (
    mnist,
    photos,
    text,
    tokens,
    names,
    cora,
    molecules,
    masked_photos,
    spectrograms,
    clicks,
    sine_waves,
)
KINDS = {make.__name__: make for make in MAKERS}


def write(folder, kind, path, **sizes):
    """`path` is relative to the script's working folder, unless the script fixes an absolute one.
    Files there may be somebody's real data, so they are never replaced."""
    for name, content in KINDS[kind](np.random.default_rng(0), **sizes):
        file = folder / path / name
        if not file.is_relative_to(folder) and file.exists() and file.read_bytes() != content:
            raise SystemExit(f"{file} holds other data. Move it away, and run this again.")
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content)
