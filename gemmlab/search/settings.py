"""Each backend's settings, declared once with their defaults and checks."""

import copy
from collections.abc import Mapping
from typing import Any

from gemmlab.checks import Check, flag, listed, mapping, number, one_of, optional, text, whole
from gemmlab.errors import InputError, unknown, warn_caller
from gemmlab.search.genes import Candidate, plain
from gemmlab.search.operators import OPERATORS, options

_FRACTION = number(0, 1)


def _operator_name(kind: str) -> Check:
    return lambda name, value: one_of(*OPERATORS[kind])(f"{kind} operator", value)


def _gene_weights(name: str, value: Any) -> dict[str, float]:
    return {gene: number(0)(f"{name}.{gene}", weight) for gene, weight in mapping(name, value).items()}


# What every operator of a kind takes. Ductile keeps mutation's beside `name`, and the others under `common`.
_COMMON: dict[str, dict[str, Check]] = {
    "selection": {"ratio": number(0, 1, above=True), "elitism": _FRACTION, "replacement": flag},
    "crossover": {"mode": _operator_name("pairing"), "prob": _FRACTION},
    "mutation": {"prob": optional(_FRACTION), "weights": optional(_gene_weights)},
    "survival": {},
}
_OPTIONS: dict[tuple[str, str], Check] = {
    ("tournament", "k"): whole(1),
    ("beta", "a"): number(0, above=True),
    ("beta", "b"): number(0, above=True),
    ("truncation", "elite_ratio"): number(0, 1, above=True),
    ("ranked_round_robin", "var_name"): text,
    ("ranked_round_robin", "mode"): one_of("elite", "rank"),
    ("test", "var_name"): text,
}


def _section(kind: str, value: Any) -> dict[str, Any]:
    """Check an operator's section: its `name`, what is common to its kind, and options under operators' names."""
    beside_name = _COMMON[kind] if kind == "mutation" else {}
    section = mapping(kind, value, ["name", *beside_name, "common", *OPERATORS[kind]])
    chosen = section["name"] = _operator_name(kind)(kind, section.get("name"))
    for field, content in section.items():
        if field in beside_name:
            section[field] = beside_name[field](f"{kind}.{field}", content)
        elif field != "name":
            # `common` may still hold an option of an operator that was chosen before this one.
            owners = [*OPERATORS[kind], chosen] if field == "common" else [field]
            own = {o: _OPTIONS.get((owner, o), _any) for owner in owners for o in options(OPERATORS[kind][owner])}
            checks = own | _COMMON[kind]
            given = mapping(f"{kind}.{field}", content, checks)
            section[field] = {name: checks[name](f"{kind}.{field}.{name}", item) for name, item in given.items()}
    return section


def _any(name: str, value: Any) -> Any:
    return plain(value, name)


def _candidates(name: str, value: Any) -> list[Candidate]:
    pool = [plain(mapping(f"Each entry of {name}", entry), name) for entry in listed(name, value, "candidates")]
    if not pool:
        raise InputError(f"{name} is empty. Give at least one candidate, or None to enumerate the space.")
    return pool


def _value_costs(name: str, value: Any) -> list[dict[str, list[float]]]:
    entries = [value] if isinstance(value, Mapping) else listed(name, value, "{gene: [cost per value]}")
    return [
        {gene: [number()(f"A cost in {name}.{gene}", cost) for cost in listed(f"{name}.{gene}", costs, "costs")]}
        for entry in entries
        for gene, costs in mapping(f"Each entry of {name}", entry).items()
    ]


def _prior(name: str, value: Any) -> list[dict[str, Any]]:
    rows = []
    for index, entry in enumerate(listed(name, value, "{'candidate': ..., 'task': ..., 'score': ...}")):
        where = f"{name}[{index}]"
        row = mapping(where, entry, ["candidate", "task", "score"])
        if "candidate" not in row or "score" not in row:
            raise InputError(f"{where} needs a candidate and a score; the score of a failure is None.")
        failed = row["score"] is None or row["score"] != row["score"]
        rows.append(
            {
                "candidate": plain(mapping(f"{where}.candidate", row["candidate"]), where),
                "task": [number()(f"{where}.task", x) for x in listed(f"{where}.task", row.get("task", ()), "numbers")],
                "score": None if failed else number()(f"{where}.score", row["score"]),
            }
        )
    return rows


SETTINGS: dict[str, dict[str, tuple[Any, Check]]] = {
    "random": {"batch": (16, whole(1))},
    "exhaustive": {"batch": (32, whole(1)), "pool": (None, optional(_candidates))},
    "ductile": {
        "algorithm": ("GA", text),
        "log_file": (None, optional(text)),
        "pop_size": (512, whole(3)),
        "n_gen": (30, whole(1)),
        "soo": (False, flag),
        "period": (5, whole(0)),
        "tol": (0.0008, number(0)),
        "div_thr": (0.5, _FRACTION),
        "max_iters": (250, whole(1)),
        "seed": (None, optional(whole(0))),
        "verbose": (1, whole(0)),
        "weights": (None, optional(_value_costs)),
        "weight_beta": (0.25, number(0)),
        "n_elements_to_validate": (0, whole(-1)),
        "survival": ({"name": "fitness"}, _section),
        "selection": ({"name": "tournament", "common": {"ratio": 0.5, "elitism": 0.05, "replacement": True}}, _section),
        "crossover": ({"name": "ux", "common": {"mode": "random", "prob": 0.9}}, _section),
        "mutation": ({"name": "nearby", "prob": None, "weights": None}, _section),
        "polish": (True, flag),
        "surrogate": (False, flag),
    },
    "guided": {
        "batch": (None, optional(whole(1))),
        "initial": (10, whole(1)),
        "pop_size": (10, whole(1)),
        "children": (900, whole(1)),
        "cost": (None, optional(text)),
        "prior": (None, optional(_prior)),
        "selection": ({"name": "tournament", "common": {"ratio": 1.0, "elitism": 0.25, "replacement": True}}, _section),
        "crossover": ({"name": "ux", "common": {"mode": "random", "prob": 0.9}}, _section),
        "mutation": ({"name": "nearby", "prob": None, "weights": None}, _section),
    },
}


def defaults(backend: str) -> dict[str, Any]:
    return {name: copy.deepcopy(default) for name, (default, _) in SETTINGS[backend].items()}


def changed(backend: str, current: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """The settings after a change. Operators' sections are merged in depth; neither argument is touched."""
    declared, settings = SETTINGS[backend], dict(current)
    for name, value in changes.items():
        if name in declared:
            if name in _COMMON:  # selection="rank" is short for selection={"name": "rank"}
                value = _merged(current[name], {"name": value} if isinstance(value, str) else mapping(name, value))
            settings[name] = declared[name][1](name, value)
        elif owners := [other for other in SETTINGS if name in SETTINGS[other]]:
            message = f"Backend {backend!r} cannot honour {name!r} and goes on without it. It belongs to: "
            warn_caller(f"{message}{', '.join(owners)}.")
        else:
            raise InputError(unknown(f"setting of backend {backend!r}:", name, declared))
    return settings


def _merged(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for name, value in changes.items():
        nested = name != "weights" and isinstance(base.get(name), Mapping) and isinstance(value, Mapping | None)
        merged[name] = _merged(base[name], value or {}) if nested else value
    return merged
