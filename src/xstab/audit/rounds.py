"""After each round of draws: what is still needed to settle the verdict."""

import math
from dataclasses import replace
from typing import NamedTuple

from xstab.audit.blame import BLAMES, FEW_DRAWS, UNCLEAR_SHARE, UNREACHED
from xstab.audit.evidence import Evidence
from xstab.audit.records import Settings


class Effort(NamedTuple):
    """Draws of the input noise over all inputs."""

    first: int
    most: int
    #: Draws that are only screened. A jump that comes once in a hundred draws is seen among 320 nineteen times in 20.
    screened: int
    #: Under a tight tolerance rarer jumps matter, so more draws are screened, up to this many.
    most_screened: int
    #: Draws behind each flip rate.
    flips: int
    #: Each round has this many times the draws of the last.
    growth: int = 2


CHEAP = Effort(first=10, most=640, screened=320, most_screened=8000, flips=100)
COSTLY = Effort(first=5, most=36, screened=60, most_screened=240, flips=50)
# Without a fixed level the flip rates choose one, so they need more draws, and so does each candidate.
COSTLY_AT_EVERY_LEVEL = Effort(first=10, most=36, screened=60, most_screened=240, flips=100, growth=4)
#: Draws over all inputs that a costly model's first round previews. They settle a change of 60% of the tolerance.
PREVIEWED = 40
# No further round starts if it would take the audit past this many queries: some minutes of a random forest.
_MOST_QUERIES = 40_000_000
# The tolerance that `Effort.screened` is meant for: a jump of 100% in one draw of 100 makes a change of 10%.
_USUAL_TOLERANCE = 0.1
# A blame below this many times the tolerance may rest on a few unlucky jumps, so it is screened too.
_SURE_BLAME = 3


def repeats_for(n_draws: int, n_inputs: int) -> int:
    """Every two seeds share a draw."""
    return 2 * math.ceil(n_draws / n_inputs)


def next_settings(evidence: Evidence, effort: Effort, *, may_draw: bool, can_remove: bool) -> Settings | None:
    """The settings of one more round, or None if the audit is over. Earlier rounds' work is kept."""
    settings = evidence.settings
    if not evidence.varying or not evidence.level:
        return None
    n_inputs = len(evidence.varying)
    blames = evidence.by_explainer
    if can_remove and not settings.has_reference and _suspects_a_method(evidence):
        return replace(settings, has_reference=True)
    looks_still = any((own.verdict == "stable" and not own.previewed) or own.doubt == UNREACHED for own in blames)
    # The user who names both the levels and the repeats has asked for curves at a known cost.
    may_screen = can_remove and (may_draw or settings.level is not None)
    is_close = any(own.verdict in BLAMES and own.change_low < _SURE_BLAME * settings.tolerance for own in blames)
    if (looks_still or (is_close and may_draw)) and may_screen and settings.screen_level != evidence.level:
        n_draws = max(math.ceil(_screened(effort, settings.tolerance) / n_inputs), len(settings.draws))
        if n_draws > len(settings.draws) or any(own.doubt == UNREACHED for own in blames):
            return replace(settings, screen_level=evidence.level, screen_draws=n_draws)
    if may_draw and any(own.doubt in (FEW_DRAWS, UNCLEAR_SHARE) for own in blames):
        repeats = min(effort.growth * settings.repeats, repeats_for(effort.most, n_inputs))
        if repeats > settings.repeats and evidence.n_queries * repeats / settings.repeats <= _MOST_QUERIES:
            return replace(settings, repeats=repeats)
    return None


def _screened(effort: Effort, tolerance: float) -> float:
    needed = effort.screened * (_USUAL_TOLERANCE / tolerance) ** 2
    return min(max(needed, effort.screened), effort.most_screened)


def _suspects_a_method(evidence: Evidence) -> bool:
    """Whether an explainer that need not follow the model moves so far that it matters whose change that is."""
    follows_game = evidence.varying[0].follows_game
    return any(
        not follows and own.verdict != "stable" and own.change * own.model_share**0.5 > evidence.settings.tolerance / 2
        for follows, own in zip(follows_game, evidence.by_explainer, strict=False)
    )
