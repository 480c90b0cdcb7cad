"""Plain data to words, escaped HTML and matplotlib axes."""
