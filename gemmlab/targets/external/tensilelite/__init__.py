"""The user's own TensileLite as a target: a config for each generation, one run of it, and what became of each job."""
