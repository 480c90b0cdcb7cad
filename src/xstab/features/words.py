"""Kept until its callers import from xstab.features and xstab.features.text."""

from xstab.features.text.spans import Splitter as Splitter
from xstab.features.text.spans import word_spans as word_spans
