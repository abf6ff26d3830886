"""File formats and table metadata."""
