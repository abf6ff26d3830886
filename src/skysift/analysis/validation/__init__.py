"""Scores a classified table of any size against its labels."""
