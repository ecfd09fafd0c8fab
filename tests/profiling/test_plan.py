import json

import pytest
from click.testing import CliRunner

from accelc.backends.tensix.chips import CHIPS
from accelc.cli import main
from accelc.profiling.machine import load_machine

SMOL = {
    **{"model_type": "llama", "hidden_size": 576, "intermediate_size": 1536, "num_hidden_layers": 30},
    **{"num_attention_heads": 9, "num_key_value_heads": 3, "vocab_size": 49152, "tie_word_embeddings": True},
}
GPT2 = {"model_type": "gpt2", "n_embd": 768, "n_layer": 12, "n_head": 12, "n_positions": 1024, "vocab_size": 50257}


def plan(*words, status=0):
    result = CliRunner().invoke(main, ["plan", *map(str, words), "--json"], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.stderr if status else json.loads(result.stdout)


@pytest.fixture
def written(tmp_path):
    def write(name, text):
        (tmp_path / name).write_text(text if isinstance(text, str) else json.dumps(text), encoding="utf-8")
        return tmp_path / name

    return write


def test_check_values():
    cache = "--params 100M --layers 12 --head-dim 64 --tokens 2048 --kv-heads".split()
    found = plan(*cache, 8, "--train")
    assert (found["weights_bytes"], found["kv_cache_bytes"]) == (200_000_000, 48 << 20)
    assert round(found["training_bytes"] / 2**30, 2) == 1.68
    assert plan(*cache, 2)["kv_cache_bytes"] == 12 << 20


@pytest.mark.parametrize("config, parameters", [(SMOL, 134_515_008), (GPT2, 124_439_808)])
def test_parameters_are_counted_as_in_the_checkpoint(written, config, parameters):
    assert plan(written("config.json", config))["parameters"] == parameters


def test_fit_and_decode_rate():
    alone, galaxy = plan("--params", "70B"), plan("--params", "70B", "--target", "galaxy")
    assert (alone["fits"], alone["smallest_mesh"], galaxy["fits"]) == (False, [4, 4], True)
    assert galaxy["decode"][0]["tokens_per_second"] == pytest.approx(32 * 267e9 / 140e9)
    assert plan("--params", "70B", "--dtype", "int8", "--target", "l1000")["projection"]


def test_a_users_machine(written):
    machine = written("m.toml", "\ufeffmemory_bytes = 1e9\r\ndram_bytes_per_second = 100e9\r\nflops = 1e12\r\n")
    rows = plan("--params", "250M", "--machine", machine)["decode"]
    assert [(row["tokens_per_second"], row["bound"]) for row in (rows[0], rows[-1])] == [
        (200, "bandwidth"),
        (2000, "compute"),
    ]
    assert "dram_bytes_per_second is missing" in plan(
        "--params", "1B", "-t", written("m.toml", "memory_bytes = 1"), status=1
    )


@pytest.mark.parametrize(
    "change, field",
    [
        ({"hidden_size": None}, "hidden_size is missing"),
        ({"num_hidden_layers": "thirty"}, "num_hidden_layers must be"),
        ({"vocab_size": -1}, "vocab_size must be"),
        ({"num_key_value_heads": 4}, "num_key_value_heads (4) does not divide"),
        ({"torch_dtype": "float7"}, "torch_dtype"),
    ],
)
def test_an_odd_field_is_named(written, change, field):
    assert field in plan(written("config.json", SMOL | change), status=1)


@pytest.mark.parametrize("name", ["wormhole", "blackhole"])
def test_machines_agree_with_the_emulated_chips(name):
    machine, chip = load_machine(name), CHIPS[name]
    assert machine.memory_bytes == chip.dram_banks * chip.dram_bank_bytes
    assert machine.dram_bytes_per_second == chip.dram_measured_bytes_per_second
    assert machine.peak("vector float32") == pytest.approx(len(chip.cores) * 64 * chip.clock_hz)
