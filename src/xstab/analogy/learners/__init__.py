"""Classifying and ranking by analogy. These modules load scikit-learn, so import them lazily."""
