"""Torch and transformers models. A `Network` runs a module through a `Reader` for its kind of input.

Everything here imports torch, so the rest of xstab imports it only once it has met a torch model.
"""
