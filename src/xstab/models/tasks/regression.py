"""Real numbers on the model's own scale."""

from dataclasses import dataclass

from xstab.models.tasks.protocol import Task


@dataclass(frozen=True)
class Regression(Task):
    """One or more real outputs. The protocol's defaults are written for it."""

    name: str = "regression"
