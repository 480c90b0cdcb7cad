"""What a model review asks of an audit: which source moves the scores most, the global ranking, and a gate."""
