"""What this machine is, and which parts of it a run takes."""
