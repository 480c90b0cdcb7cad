"""Gradient methods from captum. Only the adapter's file can be imported without torch."""

from xstab.explainers.gradients.adapter import CaptumAdapter

__all__ = ["CaptumAdapter"]
