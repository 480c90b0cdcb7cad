"""Texts: words or sentences as features, of one text or of a pair."""

from xstab.features.text.pairs import Pairs
from xstab.features.text.sentences import Sentences
from xstab.features.text.spans import Splitter, word_spans
from xstab.features.text.typos import Typos
from xstab.features.text.words import NoWords, Texts, Words

__all__ = ["NoWords", "Pairs", "Sentences", "Splitter", "Texts", "Typos", "Words", "word_spans"]
