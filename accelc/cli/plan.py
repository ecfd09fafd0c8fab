"""`accelc plan`."""

import json
import re
from dataclasses import replace
from pathlib import Path

import click

from accelc.errors import InputError
from accelc.profiling.machine import load_machine
from accelc.profiling.model import Model, read_config
from accelc.profiling.planner import DTYPES, Plan
from accelc.runtime.mesh import PRESETS, as_shape

_POSITIVE = click.IntRange(1, 2**40)
_DTYPE_SYNONYMS = {"fp32": "float32", "bf16": "bfloat16", "fp16": "float16", "fp8": "float8"}


def _count(context: click.Context, option: click.Parameter, text: str | None) -> int | None:
    if text is None:
        return None
    match = re.fullmatch(r"(\d+\.?\d*(?:e\d\d?)?) ?([kmbgt]?)", text.lower().replace("_", ""))
    if not match or (count := round(float(match[1]) * 1000 ** " kmbt".index(match[2].replace("g", "b") or " "))) < 1:
        raise click.BadParameter(f"{text!r} is no count such as 135M, 7B or 1.5e9")
    return count


@click.command("plan")
@click.argument("config", required=False, type=click.Path(path_type=Path), metavar="[CONFIG.json]")
@click.option("--params", "parameters", callback=_count, metavar="COUNT", help="Parameters, such as 135M or 7B.")
@click.option("--layers", type=_POSITIVE)
@click.option("--kv-heads", type=_POSITIVE)
@click.option("--head-dim", type=_POSITIVE)
@click.option("--tokens", type=_POSITIVE, default=2048, show_default=True, help="The length of each sequence.")
@click.option("--batch", type=_POSITIVE, default=1, show_default=True)
@click.option("--dtype", type=click.Choice([*DTYPES, *_DTYPE_SYNONYMS]), help="The config's by default, else bfloat16.")
@click.option(
    "--target",
    "--machine",
    "-t",
    default="wormhole",
    show_default=True,
    help="A chip, a system such as galaxy, l1000, or a machine's TOML file.",
)
@click.option("--mesh", metavar="ROWSxCOLUMNS", help="A mesh of the target's chips, such as 8x4.")
@click.option("--train", is_flag=True, help="Add gradients and Adam's state.")
@click.option("--json", "as_json", is_flag=True, help="Print everything as JSON.")
def command(
    config: Path | None,
    tokens: int,
    batch: int,
    dtype: str | None,
    target: str,
    mesh: str | None,
    train: bool,
    as_json: bool,
    **sizes: int | None,
) -> None:
    """Budget a language model's memory and bandwidth on a machine.

    Describe the model by a Hugging Face config.json, or by --params, --layers, --kv-heads and --head-dim, which also
    override the file.
    """
    model = read_config(config) if config else Model()
    model = replace(model, **{name: size for name, size in sizes.items() if size})  # type: ignore[arg-type]
    model = replace(model, unused=0) if sizes["parameters"] else model
    cache = {"--layers": model.layers, "--kv-heads": model.kv_heads, "--head-dim": model.head_dim}
    if not all(cache.values()) and (any(cache.values()) or not model.parameters):
        missing = [name for name, size in {"--params": model.parameters, **cache}.items() if not size]
        raise click.UsageError(f"Give a config.json, or add {', '.join(missing)}.")
    dtype = dtype or model.dtype or "bfloat16"
    if (dtype := _DTYPE_SYNONYMS.get(dtype, dtype)) not in DTYPES:
        raise InputError(f"{config}: the field torch_dtype is {dtype!r}, which is unknown", hint="Pass --dtype.")
    system = PRESETS.get((mesh or "").lower()) or PRESETS.get(target.lower())
    shape = as_shape(mesh) if mesh and mesh.lower() not in PRESETS else system[1] if system else (1, 1)
    plan = Plan(model, load_machine(system[0] if system else target), shape, dtype, tokens, batch, train)
    click.echo(json.dumps(plan.to_dict(), indent=2) if as_json else plan)
