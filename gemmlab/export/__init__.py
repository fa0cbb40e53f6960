"""A library as files that need no Python."""
