"""Each command's report, laid out once for every format."""
