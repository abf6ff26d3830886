"""Conversion of table columns to quantities, features and labels."""
