"""Search spaces and strategies. Nothing here knows about GEMM."""

from gemmlab.search.backend import Backend, Context, Outcome, Proposal
from gemmlab.search.operators import register_operator
from gemmlab.search.registry import register

__all__ = ["Backend", "Context", "Outcome", "Proposal", "register", "register_operator"]
