"""Checks of one explanation: its certain top features, its faithfulness, and its worst case."""
