"""Find out whether an explanation can be trusted, and explain predictions by analogy."""

from xstab._checks import XstabWarning

__version__ = "0.1.0"
__all__ = ["XstabWarning"]
