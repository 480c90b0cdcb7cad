"""Tang, Chen and Ji's experiment on explanation discrepancy, rerun with xstab."""
