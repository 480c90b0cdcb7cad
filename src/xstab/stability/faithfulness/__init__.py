"""Whether the features that an explanation ranks first are the ones that the model needs."""

from xstab.stability.faithfulness.sketch import for_audit

__all__ = ["for_audit"]
