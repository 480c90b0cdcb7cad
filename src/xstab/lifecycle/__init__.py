"""From one model version to the next: its reasons, the change from the last version, and a steadier fit."""
