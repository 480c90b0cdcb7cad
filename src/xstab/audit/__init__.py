"""What an audit measures, and the verdict that follows from it."""
