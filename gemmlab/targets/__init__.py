"""Targets turn a candidate into a checked score."""
