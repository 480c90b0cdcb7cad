"""Find out whether an explanation can be trusted, and explain predictions by analogy."""

from xstab import analogy, conditioning, features, metrics, models, noise
from xstab._utils.checks import XstabWarning
from xstab._version import VERSION
from xstab.analogy import analogical_proportion, explain_by_analogy, find_analogies
from xstab.audit.result import Audit
from xstab.audit.run import audit
from xstab.diagnostics.certify import Certificate, certify
from xstab.diagnostics.faithfulness import faithfulness
from xstab.diagnostics.worst_case import worst_case
from xstab.explainers import (
    CaptumAdapter,
    ExactShapley,
    Explanation,
    KernelShap,
    Lime,
    LimeAdapter,
    SampleShapley,
    ShapAdapter,
    SurrogateShapley,
)
from xstab.explainers.explain import explain
from xstab.explainers.explain_all import explain_all
from xstab.explainers.trees import TreeShap
from xstab.lifecycle.compare import compare
from xstab.lifecycle.reason_codes import reason_codes
from xstab.lifecycle.stabilize import stabilize
from xstab.metrics import Discrepancy, discrepancy
from xstab.models import as_predictor
from xstab.noise import EmbeddingNoiseWrapper, ProbabilityPerturber

__version__ = VERSION
__all__ = [
    "Audit",
    "CaptumAdapter",
    "Certificate",
    "Discrepancy",
    "EmbeddingNoiseWrapper",
    "ExactShapley",
    "Explanation",
    "KernelShap",
    "Lime",
    "LimeAdapter",
    "ProbabilityPerturber",
    "SampleShapley",
    "ShapAdapter",
    "SurrogateShapley",
    "TreeShap",
    "XstabWarning",
    "analogical_proportion",
    "analogy",
    "as_predictor",
    "audit",
    "certify",
    "compare",
    "conditioning",
    "discrepancy",
    "explain",
    "explain_all",
    "explain_by_analogy",
    "faithfulness",
    "features",
    "find_analogies",
    "metrics",
    "models",
    "noise",
    "reason_codes",
    "stabilize",
    "worst_case",
]
