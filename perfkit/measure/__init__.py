"""What to time next: the trial, blocks and stopping."""
