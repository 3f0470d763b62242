"""Lengths and attributes are read without running the job's code."""

import importlib.util
import math
import warnings

import numpy as np
import pytest
import torch
from torch.utils import data

from stepwatch import _passive as passive

calls = []


class Images(data.Dataset):
    def __init__(self, samples):
        self.samples = samples

    def __len__(self):
        """How many there are."""
        return len(self.samples)


class Repeated(Images):
    def __len__(self):
        return 3 * super().__len__()


class Windows(data.Dataset):
    def __init__(self, tokens):
        self.tokens, self._count = tokens, None

    @property
    def count(self):
        if self._count is None:
            self._count = int(np.ceil(self.tokens.shape[0] / 8))
        return self._count

    def __len__(self):
        return max(1, math.floor(self.count))


class Stream(data.IterableDataset):
    def __iter__(self):
        return iter(range(21))

    def __len__(self):
        return 21


class Shuffles(data.Sampler):
    def __len__(self):
        calls.append("len")
        return 10

    def __getattr__(self, name):
        calls.append(name)
        raise AttributeError(name)


def test_the_lengths_of_torchs_loaders_and_of_plain_data_sets_are_known():
    import pandas as pd
    from accelerate.data_loader import prepare_data_loader

    tensors, images = data.TensorDataset(torch.zeros(50, 2)), Images(list(range(33)))
    sets = [
        tensors,
        images,
        Repeated("abcde"),
        Images(pd.DataFrame({"a": range(7)})),
        Images(np.zeros((9, 2))),
        Windows(torch.zeros(100)),
        data.Subset(images, range(12)),
        data.random_split(tensors, [40, 10])[0],
        tensors + images,
    ]
    loaders = [data.DataLoader(one, 4, shuffle=True) for one in sets]
    loaders += [
        data.DataLoader(Stream(), 4),
        data.DataLoader(images, 4, drop_last=True),
        data.DataLoader(images, None),
        data.DataLoader(images, 2, sampler=data.DistributedSampler(images, 4, 1)),
        data.DataLoader(images, 2, sampler=data.WeightedRandomSampler([1.0] * 33, 20)),
        data.DataLoader(images, 2, sampler=data.SubsetRandomSampler([1, 2, 3])),
        prepare_data_loader(data.DataLoader(images, 4), num_processes=2, process_index=1),
        prepare_data_loader(data.DataLoader(images, 4), num_processes=1, process_index=0),
    ]
    subjects = [*sets, *loaders, [1, 2], range(5), {"a": 1}, torch.zeros(3, 1)]
    sets[5]._count = None  # a sampler has asked
    found = [passive.length_of(one) for one in subjects]
    assert sets[5]._count is None
    assert loaders[len(sets)]._IterableDataset_len_called is None
    assert found == [len(one) for one in subjects]


def test_a_length_with_effects_is_unknown_until_the_job_asks_for_it():
    sampler = Shuffles()
    loader = data.DataLoader(range(40), batch_sampler=sampler)
    calls.clear()
    assert passive.length_of(loader) is None
    assert passive.attribute(sampler, "batch_size") is None
    passive.note_length(loader, 10)
    assert passive.length_of(loader) == 10
    assert calls == []


@pytest.mark.parametrize("subject", [None, 3, iter([1]), Images, torch.zeros(()), np.zeros(())])
def test_what_has_no_length_gives_none(subject):
    assert passive.length_of(subject) is None


def test_reading_a_functions_source_gives_no_warning(tmp_path):
    path = tmp_path / "sloppy.py"
    path.write_text('class Rows:\n def __len__(self):\n  "\\d"\n  return 4if True else 5\n')
    spec = importlib.util.spec_from_file_location("sloppy", path)
    module = importlib.util.module_from_spec(spec)
    with pytest.warns((SyntaxWarning, DeprecationWarning)):
        spec.loader.exec_module(module)
    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always")
        assert passive.length_of(module.Rows()) == 4
    assert warned == []
