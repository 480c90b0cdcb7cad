"""Sources of instability: the protocol, the input noise, and those that xstab brings."""
