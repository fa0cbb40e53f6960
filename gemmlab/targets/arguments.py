"""What a GPU kernel's arguments mean, as launch descriptions say it."""

ARGUMENT_MEANINGS = {
    "a": "A, column-major",
    "b": "B, column-major",
    "d": "C before the launch, if beta is not 0, and D after it",
    "workspace": "partial sums; any contents",
    "flags": "zero before the first launch, and each launch leaves them zero",
    "trace": "for traced builds only",
    "alpha": "multiplies op(A) op(B), which are read even where it is 0",
    "beta": "multiplies C",
    "dynamic": "StreamK 5 only: 0 static, 1 dynamic",
}
