"""Celestial reference frames that a table declares."""
