"""Joins by position, and labels from spectra."""
