"""A config.json as Transformers reads it: only the keys that its model type has, with that type's defaults."""

import json
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass, replace
from difflib import get_close_matches
from functools import cache
from pathlib import Path
from typing import Any

from gemmlab.errors import FormatError
from gemmlab.files import name_of, read_text
from gemmlab.formats.safe_yaml import read_yaml

MAX_LAYERS = 10_000
_MAX_BYTES = 16 << 20
_SIZES = (  # in the order of a row of types.yaml
    *("hidden_size", "num_hidden_layers", "num_attention_heads", "num_key_value_heads", "head_dim"),
    *("intermediate_size", "vocab_size"),
)
_PREDICTS_TOKENS = ("ForCausalLM", "LMHeadModel", "ForMaskedLM", "ForConditionalGeneration")
_GATES = ("silu", "swish", "swiglu", "geglu")
_INSTEAD = "gemmlab.torch.workload records the layers of any model that you can run."


@dataclass(frozen=True)
class Model:
    source: str
    family: str
    keys: Mapping[str, Any]
    traits: frozenset[str]
    dtype: str

    def __contains__(self, trait: str) -> bool:
        return trait in self.traits

    def size(self, key: str, otherwise: int | None = None) -> int:
        """`otherwise` stands for a key that is null or that the type lacks. Where it is 0, the key may be too."""
        value = self.keys.get(key)
        if value is None or (value == "auto" and otherwise):
            if otherwise is None:
                raise FormatError(f"{self.source} gives none of {key} and its other spellings, and needs one.")
            return otherwise
        if type(value) is not int or value < (otherwise != 0):
            raise self.error(f"{key} must be a whole number above zero, got {value!r:.60}.")
        return value

    def switch(self, key: str) -> bool:
        if (value := self.keys.get(key)) not in (None, True, False):
            raise self.error(f"{key} must be true or false, got {value!r:.60}.")
        return bool(value)

    def indices(self, key: str) -> list[int] | None:
        """A list of layers."""
        value = self.keys.get(key)
        if value is not None and not (isinstance(value, list | tuple) and all(type(each) is int for each in value)):
            raise self.error(f"{key} must be a list of layer numbers, got {value!r:.60}.")
        return None if value is None else list(value)

    def kinds(self, key: str, meanings: Mapping[str, Any]) -> list[Any] | None:
        """What a list of words, or a text of letters, says of each layer."""
        if (value := self.keys.get(key)) is None:
            return None
        if not isinstance(value, list | tuple | str) or len(value) > MAX_LAYERS:
            raise self.error(f"{key} must be a list of at most {MAX_LAYERS:,} layers, got {value!r:.60}.")
        for word in value:
            if not isinstance(word, str) or word not in meanings:
                raise self.error(f"gemmlab does not know {word!r:.60} in {key}. It knows {', '.join(meanings)}.")
        if len(value) != (layers := self.size("num_hidden_layers", len(value))):
            raise self.error(f"{key} lists {len(value):,} layers, but num_hidden_layers is {layers:,}.")
        return [meanings[word] for word in value]

    def error(self, reason: str) -> FormatError:
        return FormatError(f"{self.source}: {reason}")


@cache
def model_types() -> dict[str, Any]:
    return read_yaml(Path(__file__).with_name("types.yaml"))


def read_model(config: Any, *, fused: bool = False) -> Model:
    """From a config.json, its folder or its dict. Of a multimodal model, it is the language model."""
    source, outer = _document(config)
    if outer.get("is_encoder_decoder"):
        raise FormatError(f"{source} is an encoder-decoder, which has two token counts. Log its calls instead.")
    family, given = _language_model(source, outer)
    row = model_types()["language"][family] if family else model_types()["untyped"]
    for key in ("add_cross_attention", "per_layer_config"):
        if given.get(key) and key not in row.get("keys", ()):
            raise FormatError(f"{source}: gemmlab does not know the layers that {key} gives. {_INSTEAD}")
    keys = {key: default for key, default in zip(_SIZES, row["sizes"], strict=True) if default is not False}
    keys |= row.get("keys", {})
    for key in keys:
        stated = {name: given[name] for name in row.get("spelt", {}).get(key, key).split() if name in given}
        values = [value for value in stated.values() if value is not None]
        if any(value != values[0] for value in values):
            raise FormatError(f"{source}: {' and '.join(stated)} mean the same, but differ. Keep one of them.")
        keys[key] = values[0] if values else None if stated else keys[key]

    traits = set(row.get("traits", "").split()) | ({"fused"} if fused else set())
    classes = outer.get("architectures") or ("" if "encoder" in traits else "ForCausalLM")
    if any(ending in str(classes) for ending in _PREDICTS_TOKENS):
        traits.add("predicts_tokens")
    dtype = next(filter(None, (part.get(key) for part in (given, outer) for key in ("dtype", "torch_dtype"))), "f32")
    model = Model(source, family, keys | row.get("fixed", {}), frozenset(traits), str(dtype))
    return model if family else _untyped(model, given)


def _document(config: Any) -> tuple[str, Mapping[str, Any]]:
    if isinstance(config, Mapping):
        return "The config", config
    if isinstance(config, str | Path) and Path(config).is_dir():
        config = Path(config, "config.json")
    try:
        keys = json.loads(read_text(config, limit=_MAX_BYTES))
    except (ValueError, RecursionError) as error:
        raise FormatError(f"{name_of(config)} is not a config.json: {error}.") from None
    if not isinstance(keys, Mapping):
        raise FormatError(f"{name_of(config)} is not a config.json: it holds no keys.")
    return name_of(config), keys


def _language_model(source: str, keys: Mapping[str, Any]) -> tuple[str, Mapping[str, Any]]:
    """Its type and its keys."""
    types, family, text = model_types(), _word(keys.get("model_type")), keys.get("text_config")
    if isinstance(text, Mapping) and (family in types["multimodal"] or not family):
        family, keys = _word(text.get("model_type")) or types["multimodal"].get(family, ""), text
    elif family in types["multimodal"] and family not in types["language"]:
        raise FormatError(f"{source}: the model type {family!r} needs a text_config, which has its language model.")
    if family and family not in types["language"]:
        close = get_close_matches(family, types["language"], n=3)
        raise FormatError(
            f"{source}: gemmlab does not know the layers of the model type {family!r}. If they are those of another"
            f"{f', such as {close[0]!r}' if close else ''}, set model_type to that"
            f"{', or pass the text_config alone' if text else ''}. {_INSTEAD}"
        )
    return family, keys


def _untyped(model: Model, given: Mapping[str, Any]) -> Model:
    """Sizes that someone wrote down. The activation tells whether the MLP is gated."""
    model.size("hidden_size")
    if not (activation := _word(given.get("hidden_act") or given.get("hidden_activation"))):
        raise FormatError(f"{model.source} does not tell whether its MLP is gated. Give model_type or hidden_act.")
    understood = set(model.keys).union(*map(str.split, model_types()["untyped"]["spelt"].values()))
    typed = {key for row in model_types()["language"].values() for key in row.get("keys", ())}
    if unclear := sorted(typed & given.keys() - understood):
        raise model.error(f"what {unclear[0]} means depends on the model type. Give model_type.")
    return model if activation in _GATES else replace(model, traits=model.traits | {"ungated"})


def _word(value: Any) -> str:
    return unicodedata.normalize("NFKC", str(value or "")).strip().lower()
