"""Shapley values against a whole table, from rows and masks that are sampled together."""

from xstab.explainers.background.method import BackgroundShapley

__all__ = ["BackgroundShapley"]
