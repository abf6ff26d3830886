"""VOTable input."""
