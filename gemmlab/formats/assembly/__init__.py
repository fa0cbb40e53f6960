"""Assembly text, read into the tree that the writers return."""
