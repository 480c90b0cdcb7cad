"""Analogies that name a few deciding columns, and are checked against the model."""
