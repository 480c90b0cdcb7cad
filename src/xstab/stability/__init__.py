"""Audit an explanation, blame its changes on the model or the explainer, and certify its top features."""
