"""Runs the code in the README and the tutorial."""

import os
import re
import subprocess
import sys
import sysconfig
from pathlib import Path

import numpy as np
import pytest
import typer
from run_helpers import REPOSITORY_ROOT, read_output

import insitu_sr
from insitu_sr.cli.main import app

COMMANDS = typer.main.get_command(app).commands


def read_first_variable(path):
    with insitu_sr.open(path) as run:
        return run[next(iter(run))][:]


@pytest.mark.parametrize("page", ["README.md", pytest.param("docs/tutorial.md", marks=pytest.mark.heavy)])
def test_documented_code_runs_and_gives_correct_output(run_cli, page):
    """Blocks that start with make or pip set up what this test runs in."""
    environment = os.environ | {"PATH": os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])}
    for language, code in re.findall(r"```(python|sh)\n(.*?)```", (REPOSITORY_ROOT / page).read_text(), re.DOTALL):
        if name := re.match(r"# (\w+\.py)\n", code):
            Path(name[1]).write_text(code)
        elif not code.startswith(("make", "pip")):
            shell = [sys.executable, "-c"] if language == "python" else ["bash", "-ec"]
            subprocess.run([*shell, code], env=environment, check=True, timeout=240)
    run_cli("verify run.bp")
    if page == "README.md":
        np.testing.assert_allclose(read_output("run.sr.bp"), read_first_variable("run.bp"), atol=1e-5)
    else:
        assert float(re.search(r"([\d.]+) dB", Path("report.html").read_text())[1]) >= 50


@pytest.mark.parametrize("name", COMMANDS)
def test_each_command_has_example_and_manual_entry(run_cli, name):
    assert f"Example: insitu-sr {name}" in run_cli(f"{name} --help")
    assert f"| `{name}" in (REPOSITORY_ROOT / "docs/commands.md").read_text()


def test_links_and_anchors_resolve():
    for page in [REPOSITORY_ROOT / "README.md", *(REPOSITORY_ROOT / "docs").glob("*.md")]:
        for name, anchor in re.findall(r"\]\(([^)#:]*)#?([^):]*)\)", page.read_text()):
            target = page.parent / name if name else page
            assert target.exists(), (page.name, name)
            if anchor:
                titles = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
                anchors = [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]
                assert anchor in anchors, page.name
