"""How far an input that was not audited might jump.

In a tree, the few inputs that lie beside a step carry nearly all the change, and a small audit often has none of them.
But under stronger noise an audited input crosses the steps that a nearer one would cross under the verdict's.
"""

import numpy as np

from xstab.audit.evidence import Evidence
from xstab.audit.records import INPUT, Arm
from xstab.audit.review.comparisons import by_draw

# A smooth model's change grows in proportion to the level. What grows this many times faster is a jump.
_SUDDEN = 2


def largest_jumps(evidence: Evidence) -> np.ndarray:
    """For each explainer, the largest squared jump at any level above the verdict's, or 0."""
    largest = np.zeros(len(evidence.settings.explainers))
    here = by_draw(evidence, evidence.verdict_arm).squared_change
    for level in (level for level in evidence.settings.input_levels if level > evidence.level):
        there = by_draw(evidence, Arm(INPUT, level)).squared_change
        # A draw has the same direction at every level, but the curves have fewer of them.
        n_draws = min(here.shape[-1], there.shape[-1])
        smooth = here[..., :n_draws] * (_SUDDEN * level / evidence.level) ** 2
        jumps = np.where(there[..., :n_draws] > smooth, there[..., :n_draws], 0.0)
        largest = np.maximum(largest, jumps.max(axis=(1, 2)))
    return largest
