"""The script that goes out with every Tensix program, to launch it on a card."""

from pathlib import Path


def launcher_files() -> dict[str, str]:
    """The same for every program: it follows the program.json beside it."""
    return {"run_ttnn.py": Path(__file__).with_name("run_ttnn.py").read_text(encoding="utf-8")}
