"""A text or a row, plus masks, turned into model inputs."""
