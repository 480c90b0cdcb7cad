"""Sample until it is settled which features are the top k."""

from xstab.stability.certify.certificate import Certificate
from xstab.stability.certify.run import certify

__all__ = ["Certificate", "certify"]
