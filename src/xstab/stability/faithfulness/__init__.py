"""Whether the features that an explanation ranks first are the ones that the model needs."""

from xstab.stability.faithfulness.measure import faithfulness
from xstab.stability.faithfulness.result import Faithfulness, FaithfulnessMeasures
from xstab.stability.faithfulness.sketch import for_audit

__all__ = ["Faithfulness", "FaithfulnessMeasures", "faithfulness", "for_audit"]
