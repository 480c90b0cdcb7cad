"""The paper's three classifiers behind one interface."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from .corpus import Corpus

PAD, UNKNOWN = 0, 1
EMBEDDING_SIZE = 64


class Vocabulary:
    """Turns texts into a padded tensor of word ids."""

    def __init__(self, texts: Iterable[str], threshold: int) -> None:
        counts = Counter(word for text in texts for word in text.split())
        words = sorted(word for word, count in counts.items() if count > threshold)
        self.ids = {word: number for number, word in enumerate(words, start=UNKNOWN + 1)}

    def __len__(self) -> int:
        return len(self.ids) + 2

    def __call__(self, texts: Sequence[str]) -> Tensor:
        # An explainer may delete every word; one pad keeps the sequence from being empty.
        rows = [[self.ids.get(word, UNKNOWN) for word in text.split()] or [PAD] for text in texts]
        return pad_sequence([torch.tensor(row) for row in rows], True, PAD)


class Convolutions(nn.Module):
    """Kim's (2014) filters: 100 each over three, four and five words."""

    size = 300

    def __init__(self) -> None:
        super().__init__()
        self.filters = nn.ModuleList(nn.Conv1d(EMBEDDING_SIZE, 100, width, padding=width // 2) for width in (3, 4, 5))

    def forward(self, vectors: Tensor) -> Tensor:
        length = vectors.shape[1]
        return torch.cat([conv(vectors.mT)[..., :length] for conv in self.filters], dim=1).mT


class Recurrence(nn.Module):
    """One left-to-right LSTM layer."""

    size = 128

    def __init__(self) -> None:
        super().__init__()
        self.lstm = nn.LSTM(EMBEDDING_SIZE, self.size, batch_first=True)

    def forward(self, vectors: Tensor) -> Tensor:
        states: Tensor = self.lstm(vectors)[0]
        return states


class WordNetwork(nn.Module):
    """Word embeddings, an encoder, a maximum over positions and a linear layer."""

    def __init__(self, encoder: Convolutions | Recurrence, n_words: int, n_classes: int) -> None:
        super().__init__()
        vectors = torch.empty(n_words, EMBEDDING_SIZE).uniform_(-0.25, 0.25)  # Kim's range
        vectors[[PAD, UNKNOWN]] = 0  # with a threshold of 0, training never meets UNKNOWN
        self.embedding = nn.Embedding(n_words, EMBEDDING_SIZE, padding_idx=PAD, _weight=vectors)
        self.encoder = encoder
        self.head = nn.Sequential(nn.Dropout(0.5), nn.Linear(encoder.size, n_classes))

    def forward(self, ids: Tensor) -> Tensor:
        features = self.encoder(self.embedding(ids)).relu() * (ids != PAD).unsqueeze(-1)
        logits: Tensor = self.head(features.max(dim=1).values)
        return logits


@dataclass(frozen=True)
class Classifier:
    """A network with the vocabulary or tokenizer that feeds it."""

    network: nn.Module
    tokenizer: Callable[..., Any]

    def logits(self, texts: list[str]) -> Tensor:
        device = next(self.network.parameters()).device
        if isinstance(self.tokenizer, Vocabulary):
            logits: Tensor = self.network(self.tokenizer(texts).to(device))
        else:
            batch = self.tokenizer(texts, padding=True, truncation=True, return_tensors="pt")
            logits = self.network(**batch.to(device)).logits
        return logits


ENCODERS: dict[str, type[Convolutions | Recurrence]] = {"cnn": Convolutions, "lstm": Recurrence}


def build_classifier(architecture: str, corpus: Corpus) -> Classifier:
    """Make an untrained ``"cnn"`` or ``"lstm"``, or put a new head on a BERT checkpoint."""
    n_classes = len(corpus.classes)
    if architecture in ENCODERS:
        vocabulary = Vocabulary(corpus.train.text, corpus.threshold)
        network = WordNetwork(ENCODERS[architecture](), len(vocabulary), n_classes)
        return Classifier(network, vocabulary)
    bert = AutoModelForSequenceClassification.from_pretrained(
        architecture, num_labels=n_classes, ignore_mismatched_sizes=True
    ).float()
    # Dropout's random masks are slow on a CPU, and so few epochs hardly overfit.
    for module in bert.modules():
        if isinstance(module, nn.Dropout):
            module.p = 0.0
    return Classifier(bert, AutoTokenizer.from_pretrained(architecture))
