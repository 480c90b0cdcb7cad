"""Whether the features that an explanation ranks first are the ones that the model needs."""

from xstab.diagnostics.faithfulness.measure import faithfulness, for_audit
from xstab.diagnostics.faithfulness.result import Faithfulness, FaithfulnessMeasures

__all__ = ["Faithfulness", "FaithfulnessMeasures", "faithfulness", "for_audit"]
