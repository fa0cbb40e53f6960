"""The results table that studies and readers share: one row per measurement of one solution on one problem."""

PROBLEM_COLUMNS = ("m", "n", "k", "batch", "dtype", "trans")
OPTIONAL_PROBLEM_COLUMNS = ("lda", "ldb", "ldc", "ldd", "beta", "out_dtype", "epilogue")
FIXED_COLUMNS = (*PROBLEM_COLUMNS, "device", "solution", "gflops", "us", "status", "basis")
COST_COLUMNS = ("registers", "shared_bytes", "workspace_bytes", "code_bytes")
# spread: interquartile range of the repeats ÷ their median. confirmation: a finalist's second timing.
DETAIL_COLUMNS = ("calls", "spread", "generation", "confirmation", "note")
RESERVED_COLUMNS = frozenset(FIXED_COLUMNS + OPTIONAL_PROBLEM_COLUMNS + COST_COLUMNS + DETAIL_COLUMNS)

STATUSES = ("ok", "wrong", "failed", "timeout", "skipped", "untimed")
