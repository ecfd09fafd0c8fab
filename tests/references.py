"""What the examples should compute, written independently of them, in float64."""

import numpy as np


def softmax_reference(x):
    e = np.exp(x - np.max(x, axis=-1 if x.ndim else None, keepdims=True))
    return e / e.sum(axis=-1 if x.ndim else None, keepdims=True)


def heat_reference(plate, steps):
    u = plate.astype(np.float64)
    for _ in range(steps):
        laplacian = sum(np.roll(u, shift, axis) for shift in (1, -1) for axis in (0, 1)) - 4 * u
        u[1:-1, 1:-1] += 0.2 * laplacian[1:-1, 1:-1]
    return u


def tiny_llama():
    """A config and a checkpoint with random weights."""
    settings = {
        "num_hidden_layers": 4,
        "hidden_size": 48,
        "num_attention_heads": 6,
        "num_key_value_heads": 2,
        "rms_norm_eps": 1e-5,
        "rope_theta": 100.0,
    }
    shapes = {
        **{
            "self_attn.q_proj": (48, 48),
            "self_attn.k_proj": (16, 48),
            "self_attn.v_proj": (16, 48),
            "self_attn.o_proj": (48, 48),
        },
        **{"mlp.gate_proj": (80, 48), "mlp.up_proj": (80, 48), "mlp.down_proj": (48, 80)},
        **{"input_layernorm": (48,), "post_attention_layernorm": (48,)},
    }
    shapes = {f"model.layers.{layer}.{name}": shape for layer in range(4) for name, shape in shapes.items()}
    shapes |= {"model.embed_tokens": (100, 48), "model.norm": (48,)}
    random = np.random.default_rng(0)
    return settings, {
        f"{name}.weight": random.normal(len(shape) == 1, 0.3, shape).astype(np.float32)
        for name, shape in shapes.items()
    }


def llama_reference(settings, tensors, prompt, count):
    """Greedy tokens, by running the whole sequence again for each one: there is no KV cache."""
    w = {name.removeprefix("model.").removesuffix(".weight"): x.astype(np.float64) for name, x in tensors.items()}
    heads, group = settings["num_attention_heads"], settings["num_attention_heads"] // settings["num_key_value_heads"]
    half = settings["hidden_size"] // heads // 2

    def norm(x, name):
        return x / np.sqrt((x**2).mean(-1, keepdims=True) + settings["rms_norm_eps"]) * w[name]

    def turned(x):
        angles = np.outer(np.arange(len(x)), settings["rope_theta"] ** (-np.arange(half) / half))[:, None]
        z = (x[..., :half] + 1j * x[..., half:]) * np.exp(1j * angles)
        return np.concatenate([z.real, z.imag], -1)

    tokens = list(prompt)
    for _ in range(count):
        x, length = w["embed_tokens"][tokens], len(tokens)
        for layer in (f"layers.{number}." for number in range(settings["num_hidden_layers"])):
            h = norm(x, layer + "input_layernorm")
            q, k, v = ((h @ w[f"{layer}self_attn.{name}_proj"].T).reshape(length, -1, 2 * half) for name in "qkv")
            scores = np.einsum("thd,shd->hts", turned(q), turned(k).repeat(group, 1)) / np.sqrt(2 * half)
            weights = softmax_reference(scores + np.triu(np.full((length, length), -np.inf), 1))
            x = (
                x
                + np.einsum("hts,shd->thd", weights, v.repeat(group, 1)).reshape(length, -1)
                @ w[layer + "self_attn.o_proj"].T
            )
            gate, up = (
                norm(x, layer + "post_attention_layernorm") @ w[f"{layer}mlp.{name}_proj"].T for name in ("gate", "up")
            )
            x = x + (gate / (1 + np.exp(-gate)) * up) @ w[layer + "mlp.down_proj"].T
        tokens.append(int(np.argmax(w["embed_tokens"] @ norm(x[-1], "norm"))))
    return tokens[len(prompt) :]
