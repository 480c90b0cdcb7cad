"""The known cases: their columns and outcomes, and what a model makes of them."""
