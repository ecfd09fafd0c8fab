"""A language model's sizes, from a Hugging Face config.json."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from accelc.errors import InputError, Location
from accelc.files import read_text

# Other families' names for Llama's fields.
_SYNONYMS = {
    "num_hidden_layers": ("n_layer", "n_layers", "num_layers"),
    "hidden_size": ("n_embd", "d_model", "dim"),
    "num_attention_heads": ("n_head", "n_heads", "num_heads"),
    "num_key_value_heads": ("num_kv_heads", "n_head_kv"),
    "intermediate_size": ("n_inner", "ffn_dim", "d_ff", "hidden_dim"),
    "num_local_experts": ("num_experts", "n_routed_experts"),
    "max_position_embeddings": ("n_positions",),
}
# Families whose MLP has two matrices and biases, and those of them that learn a table of positions.
_LEARNED_POSITIONS = ("gpt2", "gpt_neo", "gpt_bigcode", "opt", "bert", "roberta", "xlm-roberta", "distilbert")
_UNGATED = (*_LEARNED_POSITIONS, "gpt_neox", "gptj", "bloom", "falcon", "phi", "mpt", "starcoder2")


@dataclass(frozen=True)
class Model:
    parameters: int = 0
    layers: int = 0
    kv_heads: int = 0
    head_dim: int = 0
    heads: int = 0
    hidden: int = 0
    intermediate: int = 0
    vocabulary: int = 0
    unused: int = 0  # parameters that one token does not read: idle experts, and an untied embedding
    dtype: str | None = None


def read_config(path: Path) -> Model:
    path = path / "config.json" if path.is_dir() else path
    try:
        config = json.loads(read_text(path))
    except json.JSONDecodeError as error:
        raise InputError(f"this is not JSON: {error.msg}", Location(str(path), error.lineno, error.colno)) from None
    if not isinstance(config, dict):
        raise InputError(f"{path} must hold a JSON object, with fields such as num_hidden_layers")
    if isinstance(config.get("text_config"), dict):
        config |= config["text_config"]

    def number(name: str, default: int | None = None) -> int:
        key = next((key for key in (name, *_SYNONYMS.get(name, ())) if config.get(key) is not None), None)
        if key is None:
            if default is None:
                raise InputError(
                    f"{path}: the field {name} is missing", hint="Add it, or describe the model by options."
                )
            return default
        value: Any = config[key]
        if type(value) not in (int, float) or not 0 < value < 2**40 or value != int(value):
            raise InputError(f"{path}: the field {key} must be a positive whole number, not {json.dumps(value):.40}")
        return int(value)

    family = config.get("model_type")
    is_gated = family not in _UNGATED
    layers, hidden, heads = map(number, ("num_hidden_layers", "hidden_size", "num_attention_heads"))
    kv_heads = number("num_key_value_heads", 1 if config.get("multi_query") else heads)
    if heads % kv_heads:
        raise InputError(f"{path}: num_key_value_heads ({kv_heads}) does not divide num_attention_heads ({heads})")
    if hidden % heads and not config.get("head_dim"):
        raise InputError(
            f"{path}: num_attention_heads ({heads}) does not divide hidden_size ({hidden})", hint="Add head_dim."
        )
    head_dim, vocabulary = number("head_dim", hidden // heads), number("vocab_size")
    intermediate = number("moe_intermediate_size", 0) or number("intermediate_size", None if is_gated else 4 * hidden)
    experts = number("num_local_experts", 1)
    is_tied = config.get("tie_word_embeddings", family in (*_LEARNED_POSITIONS, "bloom", "gemma", "gemma2"))
    if not isinstance(is_tied, bool):
        raise InputError(f"{path}: the field tie_word_embeddings must be true or false, not {json.dumps(is_tied):.40}")

    projected = (heads + 2 * kv_heads) * head_dim
    mlp = (2 + is_gated) * hidden * intermediate
    biases = 0 if is_gated else projected + intermediate + 4 * hidden
    layer = (
        hidden * (projected + heads * head_dim) + experts * mlp + (experts > 1) * experts * hidden + 2 * hidden + biases
    )
    positions = number("max_position_embeddings", 0) * hidden if family in _LEARNED_POSITIONS else 0
    looked_up = positions + (not is_tied) * vocabulary * hidden
    parameters = layers * layer + vocabulary * hidden + looked_up + (1 if is_gated else 2) * hidden
    idle = layers * max(experts - number("num_experts_per_tok", experts), 0) * mlp
    dtype = config.get("dtype") or config.get("torch_dtype")
    return Model(
        parameters,
        layers,
        kv_heads,
        head_dim,
        heads,
        hidden,
        intermediate,
        vocabulary,
        idle + looked_up,
        dtype and str(dtype),
    )
