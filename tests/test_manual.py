"""The code in the manual and the examples runs."""

import re
import runpy
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

ROOT = Path(__file__).parents[1]
CODE = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
PAGES = [
    page
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if CODE.search(page.read_text())
]


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    plt.switch_backend("agg")
    yield
    plt.close("all")


def run_example(name, monkeypatch, *arguments):
    monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
    runpy.run_path(str(ROOT / "examples" / name))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_page_s_code_runs_and_prints_what_it_says(page, capsys):
    code = "\n".join(CODE.findall(page.read_text()))
    exec(code, {"__name__": "manual"})
    assert capsys.readouterr().out.splitlines() == re.findall(r"print\(.*  # (.*)", code)


@pytest.mark.parametrize(
    "path", sorted(ROOT.glob("examples/plot_*.py")), ids=lambda path: path.stem
)
def test_an_example_draws_its_picture(path, tmp_path, monkeypatch):
    run_example(path.name, monkeypatch, tmp_path)
    assert (tmp_path / f"{path.stem.removeprefix('plot_')}.png").stat().st_size > 10_000


def test_the_demo_trains_all_four(monkeypatch, capsys):
    run_example("demo.py", monkeypatch)
    accuracies = [
        float(line.split("%")[0].split()[-1]) for line in capsys.readouterr().out.splitlines()[1:]
    ]
    assert len(accuracies) == 4
    assert min(accuracies) > 88


def test_credit_approval(data_folder, monkeypatch, capsys):
    run_example("credit_approval.py", monkeypatch, data_folder / "crx.data")
    output = capsys.readouterr().out
    assert min(map(float, re.findall(r"([\d.]+)% ±", output))) > 82
    assert "shuffled\n  A9 " in output
    assert "agrees on 100%" in output
