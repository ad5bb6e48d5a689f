"""Starting, pinning, freezing and ending workers, and describing the machine that they run on."""
