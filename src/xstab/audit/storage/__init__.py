"""Saved audits and checkpoints."""
