"""Explaining why one item is preferred to another."""
