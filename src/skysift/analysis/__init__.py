"""Samples, validation, sky maps and frame rotation of classified tables."""
