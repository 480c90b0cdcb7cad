"""An audit in sentences, figures and HTML."""
