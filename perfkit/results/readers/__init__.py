"""One reader per foreign format. Each has `recognises(document)` and `read(document)`."""
