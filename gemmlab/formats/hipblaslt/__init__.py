"""hipBLASLt's and rocBLAS's files: bench output, call logs, problem lists and tuning overrides."""
