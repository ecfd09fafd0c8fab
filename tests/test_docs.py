"""Runs the code in the docs: a page's Python blocks as one script, and then its `accelc` commands."""

import re
import runpy
import shlex
from pathlib import Path

import pytest
from click.testing import CliRunner

from accelc.cli import main

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.M | re.S)


def commands(page):
    lines = "".join(blocks(page, "sh")).replace("\\\n", " ").splitlines()
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("accelc ")]


@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "python") or commands(p)], ids=lambda page: page.name)
def test_the_code_runs(page, tmp_path, monkeypatch):
    script = "\n".join(blocks(page, "python"))
    if "import torch" in script:
        pytest.importorskip("torch", reason="PyTorch is an optional extra")
        from tests.pytorch.conftest import register_backend

        register_backend()
    monkeypatch.chdir(tmp_path)
    Path("examples").symlink_to(ROOT / "examples")
    Path("page.py").write_text(script, encoding="utf-8")
    runpy.run_path(str(tmp_path / "page.py"))
    for words in commands(page):
        result = CliRunner().invoke(main, words, catch_exceptions=False)
        assert result.exit_code == 0, f"{words}\n{result.output}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`.*?`", "", page.read_text(encoding="utf-8"), flags=re.S)
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []
