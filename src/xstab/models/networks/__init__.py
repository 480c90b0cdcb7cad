"""Torch and transformers models. A `Network` runs a module through a `Reader`, of which there is one a file.

Everything here imports torch, so the rest of xstab imports it only once it has met a torch model.
"""

from xstab.models.networks.recognise import as_network, as_prompted_network

__all__ = ["as_network", "as_prompted_network"]
