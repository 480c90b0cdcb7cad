"""The lime package, on texts and on tables."""
