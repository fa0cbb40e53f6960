"""Readers and writers of other tools' files, one format to a module."""
