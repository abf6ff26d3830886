"""Figures and HTML pages, drawn from computed results."""
