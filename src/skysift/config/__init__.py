"""TOML schemas, built-in TOML files and SQL expressions."""
