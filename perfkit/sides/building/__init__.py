"""Building a side: by the command given to `--build`, by asv's commands, or by its backend."""
