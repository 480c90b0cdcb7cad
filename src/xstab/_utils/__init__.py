"""Tables, checks and random streams, which every layer uses."""
