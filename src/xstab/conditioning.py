"""Condition numbers: of the system that an explanation solved, and in the first paper's simulation."""

from xstab.stability.conditioning import WELL_CONDITIONED, condition_number, plot, simulate

__all__ = ["WELL_CONDITIONED", "condition_number", "plot", "simulate"]
