"""Kept until its caller imports from the kinds' own folders."""

from xstab.features.row import GaussianNoise as GaussianNoise
from xstab.features.text import Typos as Typos
