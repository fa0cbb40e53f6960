"""Scores from outside gemmlab: a function of the user, a recorded sweep, and hipblaslt-bench."""
