"""Backends by name."""

from importlib import import_module
from typing import Any

from gemmlab.errors import InputError, unknown
from gemmlab.search.backend import Backend, Context

# Ours load on first use, so a study that is only read never pays for SciPy.
_BUILT_IN = {
    "guided": ("guided", "Guided"),
    "ductile": ("ductile", "Ductile"),
    "exhaustive": ("sweeps", "Exhaustive"),
    "tensile": ("sweeps", "Exhaustive"),
    "random": ("sweeps", "Random"),
}
_ADDED: dict[str, type[Backend]] = {}


def names() -> list[str]:
    """Every backend that `create` knows."""
    return [*_BUILT_IN, *_ADDED]


def register(name: str, backend_class: type[Backend]) -> None:
    """Make a subclass of Backend available as `backend=name`. Registering a name again replaces its class."""
    if not isinstance(name, str) or not name.strip():
        raise InputError(f"A backend's name is text, got {name!r}.")
    if _tidy(name) in _BUILT_IN:
        raise InputError(f"{name!r} is a built-in backend. Choose another name.")
    if not (isinstance(backend_class, type) and issubclass(backend_class, Backend)):
        raise InputError(f"A backend is a subclass of gemmlab.search.Backend, got {backend_class!r}.")
    _ADDED[_tidy(name)] = backend_class


def create(name: str, context: Context, /, **settings: Any) -> Backend:
    """A new backend. As in Tensile, the name's case and surrounding spaces do not matter."""
    if _tidy(name) in _ADDED:
        return _ADDED[_tidy(name)](context, **settings)
    if _tidy(name) not in _BUILT_IN:
        raise InputError(unknown("backend", name, names()))
    module, class_name = _BUILT_IN[_tidy(name)]
    return getattr(import_module(f"gemmlab.search.{module}"), class_name)(context, **settings)


def _tidy(name: str) -> str:
    return str(name).strip().lower()
