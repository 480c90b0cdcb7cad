"""Tiny torch modules that are not transformers, and their encodings."""

import numpy as np
import torch
from tiny_transformers import VOCABULARY
from torch import nn


def seeded(kind):
    with torch.random.fork_rng():
        torch.manual_seed(0)
        return kind()


def token_noise(seed, width, exempt):
    """The table of unit noise that a seed stands for."""
    streams = [np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(i,))) for i in VOCABULARY.values()]
    noise = torch.tensor(np.array([stream.standard_normal(width, np.float32) for stream in streams]))
    noise[list(exempt)] = 0
    return noise


def encode(texts):
    rows = [torch.tensor([VOCABULARY[word] for word in text.split()] or [1]) for text in texts]
    return nn.utils.rnn.pad_sequence(rows, batch_first=True, padding_value=1)


class Cnn(nn.Module):
    def __init__(self):
        super().__init__()
        self.words = nn.Embedding(len(VOCABULARY), 8, padding_idx=1)
        self.drop = nn.Dropout(0.5)
        self.conv = nn.Conv1d(8, 8, 3, padding=1)
        self.head = nn.Linear(8, 2)

    def forward(self, ids):
        return self.head(self.drop(self.conv(self.words(ids).transpose(1, 2)).amax(-1))).squeeze()


class Lstm(nn.Module):
    """Time comes first, and padding would change the last state."""

    def __init__(self):
        super().__init__()
        self.words = nn.Embedding(len(VOCABULARY), 8, padding_idx=1)
        self.lstm = nn.LSTM(8, 8)
        self.head = nn.Linear(8, 2)

    def forward(self, ids):
        return self.head(self.lstm(self.words(ids.T))[0][-1])


class Bag(nn.Module):
    """All texts' tokens come in one row, with the offset at which each text begins."""

    def __init__(self, mode="mean"):
        super().__init__()
        self.words = nn.EmbeddingBag(len(VOCABULARY), 8, mode=mode, padding_idx=1)
        self.head = nn.Linear(8, 2)

    def forward(self, ids, offsets):
        return self.head(self.words(ids, offsets))

    @staticmethod
    def encode(texts):
        rows = [[VOCABULARY[word] for word in text.split()] for text in texts]
        ids = torch.tensor([token for row in rows for token in row], dtype=torch.long)
        return ids, torch.tensor(np.cumsum([0, *map(len, rows[:-1])]))


def mlp():
    return nn.Sequential(nn.Linear(3, 8), nn.Tanh(), nn.Dropout(0.5), nn.Linear(8, 2))


def convnet():
    return nn.Sequential(nn.Conv2d(3, 4, 3), nn.Tanh(), nn.Dropout(0.5), nn.Flatten(), nn.Linear(4 * 6 * 10, 3))


def under_noise(record):
    """An audited input's scores by (explainer, level, run, feature)."""
    levels = sorted(level for source, level in record.perturbed if source == "input" and level)
    return np.stack([record.perturbed["input", level] for level in levels], axis=1)
