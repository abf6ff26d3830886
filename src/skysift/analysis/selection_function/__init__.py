"""The footprint, selection function and random catalogue of a sample."""
