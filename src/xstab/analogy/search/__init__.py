"""The exact search for the strongest triplets. `kernel` and `scan` load numba, so import them lazily."""
