import ast

from click.testing import CliRunner

from accelc.cli import main

SOURCE = """
import accelc

@accelc.kernel(precision="fast", schedule={"grid": (1, 1), "block_m": 256, "block_n": 256})
def product(a, b):
    return a @ b
"""
ARGUMENTS = ["--target", "blackhole", "--arg", "a=bfloat16[256,128]", "--arg", "b=bfloat16[128,256]"]


def tune(tmp_path, *options):
    (tmp_path / "product.py").write_text(SOURCE)
    return CliRunner().invoke(main, ["tune", str(tmp_path / "product.py"), *ARGUMENTS, *options])


def test_prints_a_faster_schedule_to_paste(tmp_path):
    result = tune(tmp_path, "--try", "block_m=50,32", "--trials", "2")
    assert result.exit_code == 0, result.output
    assert "refused" in result.stderr and "output checked" in result.stderr
    schedule = ast.literal_eval(result.stdout.strip().removeprefix("schedule="))
    assert schedule == {"grid": (1, 1), "block_m": 32, "block_n": 256}


def test_tries_what_the_planner_offers(tmp_path):
    result = tune(tmp_path, "--trials", "1")
    assert result.exit_code == 0, result.output
    assert "block_k" in result.stderr


def test_refuses_a_malformed_choice(tmp_path):
    result = tune(tmp_path, "--try", "block_m")
    assert result.exit_code == 2 and "KEY=VALUE" in result.stderr
