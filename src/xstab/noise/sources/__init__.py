"""Sources of instability: the protocol, then one file a source."""
