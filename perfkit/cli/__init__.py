"""The command line. Each command is one file that parses its flags, does its job and prints the report."""
