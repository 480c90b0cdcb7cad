"""The version, apart from `__init__` so that every layer can record it."""

VERSION = "0.3.0"
