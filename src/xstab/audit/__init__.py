"""The audit. From its arguments to the verdict, read run, settings, sampling, estimate and verdict, in that order."""
