"""Generates text with a Llama-style model. One compiled decode step, all of it one kernel, serves every position.

pip install ".[llm]"
python examples/llm.py --target tensix --prompt "The capital of France is" --tokens 16
python examples/llm.py --target tensix --mesh 3x1 --prompt "The capital of France is"
"""

import argparse
import json
import sys
import time
from pathlib import Path
from typing import NamedTuple

import ml_dtypes  # noqa: F401  (teaches NumPy the checkpoint's bfloat16)
import numpy as np
import safetensors.numpy

import accelc

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


class Config(NamedTuple):
    layers: int
    kv_heads: int
    head_dim: int
    epsilon: float
    rope_theta: float


def rms_norm(x, gain, epsilon):
    return x / np.sqrt((x * x).mean() + epsilon) * gain


def rotate(x, cos, sin):
    first, second = np.split(x, 2, axis=-1)
    return x * cos + np.concatenate([-second, first], axis=-1) * sin


def softmax(x):
    e = np.exp(x - x.max(axis=-1, keepdims=True))
    return e / e.sum(axis=-1, keepdims=True)


@accelc.kernel
def decode(token, position, w, keys, values, config):
    """The most likely next token. Writes this position's row of `keys` and `values` in place."""
    frequencies = np.tile(config.rope_theta ** -(np.arange(0, config.head_dim, 2) / config.head_dim), 2)
    angles = position.astype(np.float32) * frequencies.astype(np.float32)
    cos, sin = np.cos(angles), np.sin(angles)
    is_visible = np.arange(keys.shape[2], dtype=np.int32) <= position

    x = w["embedding"][token]
    for layer in range(config.layers):
        # For each key-value head: its group of queries, then its key, then its value.
        heads = w["qkv"][layer] @ rms_norm(x, w["attention_norm"][layer], config.epsilon)
        rotated = rotate(heads, cos, sin)
        keys[layer, :, position] = rotated[:, -2]
        values[layer, :, position] = heads[:, -1]
        scores = rotated[:, :-2] @ keys[layer].mT * config.head_dim**-0.5
        attended = softmax(np.where(is_visible, scores, -np.inf)) @ values[layer]
        x = x + np.tensordot(attended, w["out"][layer], 3)

        h = rms_norm(x, w["mlp_norm"][layer], config.epsilon)
        gate, up = w["gate"][layer] @ h, w["up"][layer] @ h
        x = x + w["down"][layer] @ (gate / (1 + np.exp(-gate)) * up)
    return np.argmax(w["head"] @ rms_norm(x, w["final_norm"], config.epsilon)).astype(np.int32)


# Tensor parallelism: the axis of each weight that a mesh splits. The rest are repeated on every chip.
SPLIT_AXES = {"qkv": 1, "out": 1, "gate": 1, "up": 1, "down": 2, "head": 0, "keys": 1, "values": 1}


def arrange(settings, tensors):
    """A checkpoint's config and weights as `decode` takes them: in float32, and stacked by layer."""
    heads, hidden = settings["num_attention_heads"], settings["hidden_size"]
    rope = settings.get("rope_parameters") or settings.get("rope_scaling") or {}
    if rope.get("rope_type", rope.get("type", "default")) != "default" or any(
        name.endswith(".bias") for name in tensors
    ):
        sys.exit("This example runs Llama models with plain rotary positions and no biases.")
    config = Config(
        layers=settings["num_hidden_layers"],
        kv_heads=settings.get("num_key_value_heads", heads),
        head_dim=settings.get("head_dim") or hidden // heads,
        epsilon=settings["rms_norm_eps"],
        rope_theta=rope.get("rope_theta") or settings.get("rope_theta", 10000.0),
    )

    def stacked(name):
        layers = [tensors[f"model.layers.{layer}.{name}.weight"] for layer in range(config.layers)]
        return np.stack(layers, dtype=np.float32)

    def by_head(weight):
        return weight.reshape(config.layers, config.kv_heads, -1, config.head_dim, hidden)

    embedding = tensors["model.embed_tokens.weight"].astype(np.float32)
    return config, {
        "embedding": embedding,
        "attention_norm": stacked("input_layernorm"),
        "qkv": np.concatenate([by_head(stacked(f"self_attn.{name}_proj")) for name in "qkv"], axis=2),
        "out": by_head(stacked("self_attn.o_proj").mT),
        "mlp_norm": stacked("post_attention_layernorm"),
        **{name: stacked(f"mlp.{name}_proj") for name in ("gate", "up", "down")},
        "final_norm": tensors["model.norm.weight"].astype(np.float32),
        "head": tensors.get("lm_head.weight", embedding).astype(np.float32, copy=False),
    }


class Model:
    """Weights and a KV cache on a target."""

    def __init__(self, config, weights, target, length):
        def upload(name, array):
            shard = (SPLIT_AXES.get(name), None)[:: 1 if getattr(target, "shape", (2,))[0] > 1 else -1]
            return accelc.to_device(array, target, shard=shard if isinstance(target, accelc.Mesh) else None)

        cache = np.zeros((config.layers, config.kv_heads, length, config.head_dim), np.float32)
        self.step = decode.on(target)
        self.state = (
            {name: upload(name, array) for name, array in weights.items()},
            upload("keys", cache),
            upload("values", cache),
            config,
        )

    def generate(self, prompt, count):
        """Yields the `count` tokens that follow the prompt's."""
        token = None
        for position in range(len(prompt) + count - 1):
            fed = prompt[position] if position < len(prompt) else token
            token = int(np.asarray(self.step(np.int32(fed), np.int32(position), *self.state)))
            if position >= len(prompt) - 1:
                yield token

    def profile(self):
        """Of one step."""
        return self.step.profile(np.int32(0), np.int32(0), *self.state)


def load(name):
    """The config, weights and tokenizer of a model in a folder, or on the Hugging Face hub."""
    from tokenizers import Tokenizer

    folder = Path(name)
    if not folder.is_dir():
        from huggingface_hub import hf_hub_download

        folder = [
            Path(hf_hub_download(name, file)).parent for file in ("config.json", "tokenizer.json", "model.safetensors")
        ][0]
    tensors = {key: x for file in folder.glob("*.safetensors") for key, x in safetensors.numpy.load_file(file).items()}
    settings = json.loads((folder / "config.json").read_text(encoding="utf-8-sig"))
    return *arrange(settings, tensors), Tokenizer.from_file(str(folder / "tokenizer.json"))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--target", default="tensix", help="mncore, tensix, blackhole, numpy, or a system such as n300")
    parser.add_argument("--mesh", help="split the model over a line of chips, such as 3x1")
    parser.add_argument("--model", default=MODEL, help="a name on the Hugging Face hub, or a folder")
    parser.add_argument("--prompt", default="The capital of France is")
    parser.add_argument("--tokens", type=int, default=16)
    options = parser.parse_args()

    config, weights, tokenizer = load(options.model)
    prompt = tokenizer.encode(options.prompt).ids
    if not prompt or options.tokens < 1:
        parser.error("give a prompt, and at least one token to generate")
    is_mesh = options.mesh or options.target not in ("mncore", "tensix", "wormhole", "blackhole", "numpy")
    target = accelc.Mesh(options.target, options.mesh) if is_mesh else options.target
    model = Model(config, weights, target, length=-(-(len(prompt) + options.tokens) // 64) * 64)
    del weights

    print(options.prompt, end="", flush=True)
    start, tokens, shown = time.perf_counter(), [], ""
    for token in model.generate(prompt, options.tokens):
        tokens.append(token)
        text = tokenizer.decode(tokens, skip_special_tokens=False).rstrip("\N{REPLACEMENT CHARACTER}")
        print(text[len(shown) :], end="", flush=True)
        shown = text
    print(f"\n\ntokens: {tokens}")
    print(f"{len(prompt) + len(tokens) - 1} steps took {time.perf_counter() - start:.1f} s here, compiling included")
    if target != "numpy":
        profile = model.profile()
        streamed = sum(array.nbytes for name, array in model.state[0].items() if name != "embedding")
        bound = profile.machine.dram_bytes_per_second * getattr(target, "size", 1) / streamed
        share = 1 / profile.seconds / bound
        print(f"modelled on {target}: {1 / profile.seconds:.0f} tokens/s; bandwidth bound {bound:.0f} ({share:.0%})")


if __name__ == "__main__":
    try:
        main()
    except accelc.AccelcError as error:
        sys.exit(str(error))
