"""Shapley values of Gaussian processes that are fitted to the queried masks."""

from xstab.explainers.surrogate.method import SurrogateShapley

__all__ = ["SurrogateShapley"]
