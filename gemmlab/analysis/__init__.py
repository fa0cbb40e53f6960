"""Questions asked of a results table, and their figures."""
