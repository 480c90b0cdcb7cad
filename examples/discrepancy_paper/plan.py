"""What is trained and audited for each data set and model, unless an option says otherwise."""

from dataclasses import dataclass

from .training import Recipe

SMALL_BERT = "sentence-transformers/all-MiniLM-L6-v2"
BERT_BASE = "google-bert/bert-base-uncased"


@dataclass(frozen=True)
class Scope:
    """How much is measured on a trained model. Steps number the non-zero input levels, 1 to 4."""

    texts: int = 30
    samples: int = 200
    table_3_steps: tuple[int, ...] = (1, 2, 3, 4)
    calibrated_steps: tuple[int, ...] = (1, 2, 3, 4)
    unclipped: bool = True  # also audit Eq. 1 as printed, which repeats the clean queries
    level_texts: int = 300  # dev texts that calibrate the levels, and test texts scored at each
    test_size: int | None = None  # None: every row


def _word_network(architecture: str, epochs: int) -> tuple[Recipe, Scope]:
    return Recipe(architecture, epochs, learning_rate=4e-3, batch_size=50), Scope()


# Sized for two CPU cores, which is why the BERTs see part of the data and fewer levels.
PLAN = {
    ("trec", "cnn"): _word_network("cnn", epochs=8),
    ("trec", "lstm"): _word_network("lstm", epochs=8),
    ("sst2", "cnn"): _word_network("cnn", epochs=4),
    ("sst2", "lstm"): _word_network("lstm", epochs=4),
    ("ag_news", "cnn"): _word_network("cnn", epochs=3),
    ("ag_news", "lstm"): _word_network("lstm", epochs=3),
    ("imdb", "cnn"): _word_network("cnn", epochs=3),
    ("imdb", "lstm"): _word_network("lstm", epochs=3),
    ("trec", "bert"): (Recipe(SMALL_BERT, 3, 2e-4, 32), Scope()),
    ("sst2", "bert"): (Recipe(SMALL_BERT, 2, 1e-4, 32), Scope()),
    ("ag_news", "bert"): (
        Recipe(SMALL_BERT, 1, 1e-4, 16, train_size=8_000),
        Scope(calibrated_steps=(2, 4), test_size=2_000),
    ),
    ("imdb", "bert"): (
        Recipe(SMALL_BERT, 1, 1e-4, 8, train_size=2_400),
        Scope(texts=5, calibrated_steps=(2, 4), level_texts=100, test_size=1_000),
    ),
    ("sst2", "bert-base"): (
        Recipe(BERT_BASE, 1, 5e-5, 32, train_size=4_000),
        Scope(table_3_steps=(1,), calibrated_steps=(2,), unclipped=False, level_texts=100),
    ),
}
