"""Plain data to escaped HTML and matplotlib axes."""
