"""What a model's outputs mean: the protocol, then one file a task."""

from xstab.models.tasks.classification import Classification
from xstab.models.tasks.multilabel import MultiLabel
from xstab.models.tasks.protocol import Task
from xstab.models.tasks.regression import Regression

__all__ = ["Classification", "MultiLabel", "Regression", "Task", "as_task", "task_named"]

_BUILT_IN: dict[str, Task] = {task.name: task for task in (Classification(), Regression(), MultiLabel())}


def as_task(task: str | Task) -> Task:
    """The user's ``task=``, checked."""
    if isinstance(task, str) and task in _BUILT_IN:
        return _BUILT_IN[task]
    if isinstance(task, type) or not isinstance(task, Task):
        raise ValueError(f"task must be one of {', '.join(map(repr, _BUILT_IN))}, or a Task object; got {task!r}.")
    return task


def task_named(name: str) -> Task:
    """The task that words a stored result. One from outside xstab gets the neutral words of a regression."""
    return _BUILT_IN.get(name, Regression(name))
