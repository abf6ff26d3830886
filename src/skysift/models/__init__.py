"""Trained models, their files and priors, and prediction."""
