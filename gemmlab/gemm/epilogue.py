"""The epilogue: what a kernel does to each sum before it rounds and stores it.

    D[i, j] = activation(alpha · sum[i, j] · scale_a[i] · scale_b[j] + beta · C[i, j] + bias[i])

A problem names its epilogue as text, in which "+" joins features, such as `bias+gelu`.
"""

from functools import lru_cache
from typing import NamedTuple, Protocol

ACTIVATIONS = ("relu", "gelu", "gelu_erf", "silu", "swiglu")
BARE = "bare"  # what a user types for no epilogue
FAST_ACCUMULATION, PACKED_A = "fast_accumulation", "packed_a"
_SYNONYMS = {"swish": "silu"}  # hipBLASLt's word
# The feature that says whether A and B each have one scale for the whole tensor, or one for each row.
_SCALES = {
    "scale_ab": ("tensor", "tensor"),
    "rowwise_a": ("row", "tensor"),
    "rowwise_b": ("tensor", "row"),
    "rowwise": ("row", "row"),
}


class _Named(Protocol):
    @property
    def epilogue(self) -> str | None: ...


class Epilogue(NamedTuple):
    """It is false for a bare product."""

    bias: bool = False
    activation: str | None = None
    scale_a: str | None = None  # "tensor" or "row"
    scale_b: str | None = None
    fast_accumulation: bool = False  # fp8 sums stay in the tensor cores, which keep fewer bits than f32
    packed_a: bool = False  # A lies in the target's panels. Files list such layouts among these features too.
    others: tuple[str, ...] = ()  # features that files name, and that no writer has

    @staticmethod
    def of(problem: _Named) -> "Epilogue":
        return _parse(problem.epilogue)

    @staticmethod
    def parse(text: str) -> "Epilogue":
        """What a user typed, in any order."""
        return _parse(None if text == BARE else text.lower().replace(" ", ""))

    @property
    def gated(self) -> bool:
        """Whether the first half of the rows gates the second, so that D has half as many."""
        return self.activation == "swiglu"

    @property
    def has_work(self) -> bool:
        """Whether the sums need more than storing."""
        return bool(self.bias or self.activation or self.scale_a)

    @property
    def text(self) -> str | None:
        """As a problem names it."""
        features = ["bias"] if self.bias else []
        if self.activation:
            features.append(self.activation)
        if self.scale_a:
            kind = next(name for name, pair in _SCALES.items() if pair == (self.scale_a, self.scale_b))
            features += dict.fromkeys(["scale_ab", kind])
        if self.fast_accumulation:
            features.append(FAST_ACCUMULATION)
        if self.packed_a:
            features.append(PACKED_A)
        return "+".join([*features, *self.others]) or None

    def __bool__(self) -> bool:
        return any(self)


def epilogue_features(epilogue: str | None) -> list[str]:
    """The parts of an epilogue such as `bias+relu`."""
    return epilogue.split("+") if epilogue else []


@lru_cache(maxsize=256)
def _parse(text: str | None) -> Epilogue:
    features = list(dict.fromkeys(_SYNONYMS.get(name, name) for name in epilogue_features(text)))
    activation = next((name for name in features if name in ACTIVATIONS), None)
    scales = next((name for name in reversed(_SCALES) if name in features), None)
    understood = {"bias", activation, "scale_ab", scales, FAST_ACCUMULATION, PACKED_A}
    scale_a, scale_b = _SCALES[scales] if scales else (None, None)
    others = tuple(name for name in features if name not in understood)
    modes = FAST_ACCUMULATION in features, PACKED_A in features
    return Epilogue("bias" in features, activation, scale_a, scale_b, *modes, others)
