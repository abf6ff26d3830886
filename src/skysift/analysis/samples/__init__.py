"""The cuts, thresholds and rankings of `select`."""
