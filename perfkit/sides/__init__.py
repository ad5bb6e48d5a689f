"""The versions under test: git, private trees, builds, and proof of which code ran."""
