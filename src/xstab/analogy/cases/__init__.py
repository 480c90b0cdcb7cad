"""The known cases: their columns, classes and preferences, and what a model makes of them."""
