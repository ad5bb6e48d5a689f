"""The result model, perfkit's file, and one reader per foreign format."""
