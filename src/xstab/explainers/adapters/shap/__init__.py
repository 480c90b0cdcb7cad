"""The shap package: its explainers of any function, and TreeSHAP."""
