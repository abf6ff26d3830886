"""Parses arguments and prints results. Neither Polars nor NumPy is imported until a command runs."""
