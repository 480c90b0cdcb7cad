"""Whether a call of `audit` is the one that made a checkpoint."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from xstab._utils.types import Input
from xstab.audit.records import Settings
from xstab.audit.storage.fingerprints import Fingerprint, fingerprint, input_fingerprint
from xstab.audit.storage.probes import Probes, Replies, agree
from xstab.features import FeatureSpace
from xstab.models import Predictor


class Identity(NamedTuple):
    """Both by the argument's name."""

    fingerprints: dict[str, Fingerprint]
    replies: dict[str, Replies]


class Comparison(NamedTuple):
    """The names of the arguments that differ, and of those that may differ unnoticed."""

    changed: list[str]
    unchecked: list[str]


@dataclass(frozen=True)
class Call:
    """A call of `audit`. Its `arguments` are by name, with None for a default that depends on the model."""

    arguments: Mapping[str, Any]
    predictor: Predictor
    xs: Sequence[Input]
    space: FeatureSpace

    @property
    def explainers(self) -> list[Any]:
        given = self.arguments.get("explainer")
        return list(given) if isinstance(given, list | tuple) else [given]

    def identity(self, settings: Settings) -> Identity:
        values = {**self.arguments, "inputs": list(map(input_fingerprint, self.xs)), "explainer": self.explainers}
        retrained = values.pop("retrained", None) or ()
        values["model"] = _reading(self.predictor)
        values["retrained"] = [_reading(model) for model in retrained] or None
        fingerprints = {name: fingerprint(value) for name, value in values.items()}
        opaque = {name for name, known in fingerprints.items() if known.opaque}

        probes = Probes(self.predictor, self.xs, self.space)
        replies = {"model": probes.model(self.predictor)}
        if retrained:
            replies["retrained"] = [reply for model in retrained for reply in probes.model(model)]
        if "explainer" in opaque:
            own = [explainer for explainer in self.explainers if fingerprint(explainer).opaque]
            replies["explainer"] = [reply for explainer in own for reply in probes.explainer(explainer)]
        if "input_noise" in opaque and any(settings.input_levels):
            replies["input_noise"] = probes.noise(values["input_noise"], settings.input_levels)
        if "sources" in opaque:
            replies["sources"] = [reply for source in values["sources"] for reply in probes.source(source)]
        replies |= {name: probes.cutting() for name in ("split", "features") if name in opaque}
        return Identity(fingerprints, replies)


def _reading(predictor: Predictor) -> object:
    """What a model's answers cannot show: their names, and how they become a prediction, such as by a threshold."""
    return predictor.task, predictor.class_names


def compare(stored: Identity, current: Identity) -> Comparison:
    """An argument that one side lacks counts as None there, so that a later release can add arguments."""
    changed, unchecked = [], []
    absent = fingerprint(None)
    by_replies = []
    for name in dict.fromkeys([*current.fingerprints, *stored.fingerprints, *current.replies, *stored.replies]):
        before = stored.fingerprints.get(name, absent)
        now = current.fingerprints.get(name, absent)
        same_replies = agree(stored.replies.get(name, []), current.replies.get(name, []))
        if before.digest != now.digest or (same_replies is None and before.opaque != now.opaque):
            changed.append(name)
        elif same_replies is False:
            by_replies.append(name)
        elif same_replies is None and name in current.replies:
            unchecked.append(name)
    # Other inputs change every reply, and another model changes those of the functions that call it.
    if not changed:
        changed = next(([cause] for cause in ("split", "features", "model") if cause in by_replies), by_replies)
    return Comparison(changed, unchecked)
