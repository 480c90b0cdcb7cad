"""Texts: words or sentences as features, of one text or of a pair."""

from xstab.display.views.text import gaps_around as gaps_around
from xstab.features.text.pairs import Pairs
from xstab.features.text.sentences import Sentences
from xstab.features.text.typos import Typos
from xstab.features.text.words import NoWords, Texts, Words

__all__ = ["NoWords", "Pairs", "Sentences", "Texts", "Typos", "Words"]
