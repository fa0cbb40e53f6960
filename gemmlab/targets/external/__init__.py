"""Scores from outside gemmlab: a function of the user, a recorded sweep, hipblaslt-bench and TensileLite."""
