"""Spherical geometry, dust maps and sky simulation, on NumPy arrays."""
