"""From TOML to validated cases."""
