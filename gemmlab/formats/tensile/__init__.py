"""Tensile's files: tuning configs, results, logs and library logic."""
