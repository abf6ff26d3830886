"""Training sets, fitting, cross-validation and studies."""
