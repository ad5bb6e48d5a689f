"""One table model, and a thin writer for each format."""
