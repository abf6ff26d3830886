"""Solvers, networks, calibration, priors and metrics, on NumPy arrays.

Fitted objects take and return arrays of shape (quantities, rows), so that a loop over rows reads
contiguous memory. Only the scikit-learn estimators in `estimators` take (rows, features).
"""
