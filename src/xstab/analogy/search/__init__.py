"""The exact search for the strongest triplets. `loops` and `scan` load numba, so import them lazily."""
