"""Starting, freezing and ending worker processes."""
