"""The code in the manual and the examples runs."""

import ast
import doctest
import inspect
import os
import re
import runpy
import subprocess
import sys
from pathlib import Path
from types import ModuleType

import matplotlib.pyplot as plt
import numpy as np
import pytest

import fastml
from tests.estimators import each
from tests.support import problem_for, run_python

ROOT = Path(__file__).parents[1]
CODE = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
PAGES = [
    page
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if CODE.search(page.read_text("utf-8"))
]


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    plt.switch_backend("agg")
    yield
    plt.close("all")


def run_example(name, monkeypatch, *arguments):
    monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
    runpy.run_path(str(ROOT / "examples" / name))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_page_s_code_runs_and_prints_what_it_says(page, capsys, monkeypatch):
    code = "\n".join(CODE.findall(page.read_text("utf-8")))
    for optional in re.findall(r"^from (skl2onnx|dask_ml)\b", code, re.MULTILINE):
        pytest.importorskip(optional)
    monkeypatch.setitem(sys.modules, "manual", ModuleType("manual"))
    exec(code, vars(sys.modules["manual"]))
    assert capsys.readouterr().out.splitlines() == re.findall(r"print\(.*  # (.*)", code)


@pytest.mark.parametrize(
    "name",
    [n for n in fastml.__all__ if inspect.isclass(vars(fastml)[n])]
    + ["from_sklearn", "to_sklearn", "patch_sklearn"],
)
def test_a_public_name_has_an_example_that_runs(name):
    example = doctest.DocTestParser().get_doctest(vars(fastml)[name].__doc__, {}, name, None, 0)
    outcome = doctest.DocTestRunner(
        optionflags=doctest.NORMALIZE_WHITESPACE | doctest.ELLIPSIS
    ).run(example)
    assert outcome.attempted
    assert not outcome.failed


@each()
def test_every_fitted_attribute_is_documented(model):
    model.fit(*problem_for(model))
    fitted = {
        name for name in dir(model) if re.fullmatch("[a-z].*_", name) and hasattr(model, name)
    }
    section = inspect.getdoc(model).partition("Attributes\n----------\n")[2].partition("\n---")[0]
    entries = " ".join(re.findall(r"^\w[^:\n]*", section, re.MULTILINE))
    assert fitted - set(re.findall(r"\w+", entries)) == set()


def test_the_table_of_warnings_quotes_the_source():
    texts = [
        node.value
        for path in Path(fastml.__file__).parent.rglob("*.py")
        for node in ast.walk(ast.parse(path.read_bytes()))
        if isinstance(node, ast.Constant) and isinstance(node.value, str)
    ]
    quotes = re.findall(
        r"^\| `(.*?)`", (ROOT / "docs/warnings.md").read_text("utf-8"), re.MULTILINE
    )
    assert quotes
    assert [quote for quote in quotes if not any(quote in text for text in texts)] == []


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


@pytest.mark.slow
def test_credit_approval(data_folder, monkeypatch, capsys):
    run_example("credit_approval.py", monkeypatch, data_folder / "crx.data")
    output = capsys.readouterr().out
    assert min(map(float, re.findall(r"([\d.]+)% \+/-", output))) > 82
    assert "shuffled\n  A9 " in output
    assert "agrees on 100%" in output


def applications():
    """Made-up rows in the credit data's format, which the ninth field nearly decides."""
    rng, lines = np.random.default_rng(0), []
    for row in range(60):
        fields = [
            f"{rng.uniform(0, 50):.2f}"
            if number in (2, 3, 8, 11, 14, 15)
            else rng.choice(["a", "bb"])
            for number in range(1, 16)
        ]
        fields[row % 2] = "?" if row % 7 == 0 else fields[row % 2]
        fields[8] = "tf"[row % 2]
        lines.append(",".join([*fields, "+-"[(row + (row % 13 == 0)) % 2]]))
    return lines


LINES = applications()


def run_credit_approval(folder, text, **environment):
    (folder / "rows.data").write_bytes(text.encode())
    return subprocess.run(
        [sys.executable, ROOT / "examples" / "credit_approval.py", "rows.data"],
        cwd=folder,
        env=os.environ | environment,
        stdout=subprocess.PIPE,
        text=True,
        check=True,
    ).stdout


@pytest.fixture(scope="module")
def clean_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("credit")
    return run_credit_approval(folder, "\n".join(LINES)), folder / "credit_approval.joblib"


@pytest.mark.slow
def test_credit_approval_gives_the_same_result_on_a_messy_file_in_ascii(clean_run, tmp_path):
    styles = [
        str.upper,
        lambda line: line.replace(",", ", ").replace("?", "NaN").replace("bb", "\uff42b."),
        lambda line: line.replace(",", " ,") + " ",
        lambda line: line.replace("?", "").replace("bb", '" Bb"'),
        lambda line: line + "\r\n\r\n" + "," * 15,
    ]
    lines = [styles[row % 5](line) + "," for row, line in enumerate(LINES)]
    text = "\ufeff" + "\r\n".join(lines)
    output = run_credit_approval(tmp_path, text, LC_ALL="C", PYTHONIOENCODING="ascii")
    assert output == clean_run[0]
    assert "shuffled\n  A9 " in output


def test_the_saved_credit_model_tidies_later_rows_without_the_script(clean_run):
    code = f"""
        import joblib, pandas as pd, warnings
        warnings.simplefilter("error")
        model = joblib.load({str(clean_run[1])!r})
        names = [*model.feature_names_in_, "decision"]
        X = pd.read_csv({str(clean_run[1].with_name("rows.data"))!r}, names=names, na_values="?")
        X = X.drop(columns="decision")
        expected = model[0].transform(X)
        for rows in (
            X.assign(A9=" " + X["A9"].str.upper() + "  "),
            X.fillna(dict(A1=" ?")),
            X.astype(dict(A1="string")),
            X[:1].assign(A1=float("nan")),
            X[:1].assign(A1=None),
        ):
            print((model[0].transform(rows) == expected[: len(rows)]).all())
        try:
            model.predict(X.assign(A9="yes"))
        except UserWarning as warning:
            print("unknown categories" in str(warning))
    """
    assert run_python(code).split() == ["True"] * 6


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        (None, "No such file"),
        ([], "No columns"),
        (["", " "], "No columns"),
        (["," * 15], "has 0 and 0"),
        (LINES[:12], "needs 10 rows of . and of -, has 5 and 7"),
        ([line.replace(",", ";") for line in LINES], "16 comma-separated fields a row, found 1"),
        ([*LINES, LINES[1] + ",x"], "16 fields in line 61, saw 17"),
        ([*LINES, LINES[1][:-2]], "row 61: decision is '', not . or -"),
        ([",".join(f"A{n}" for n in range(1, 17)), *LINES], "row 1: A2 is 'A2', not a number"),
        ([*LINES, LINES[7].replace("?", "inf")], "row 61: A2 is 'inf'"),
        ([*LINES, "\xe9" + LINES[1]], "can't decode"),
    ],
)
def test_credit_approval_names_a_file_s_fault_in_one_line(lines, cause, tmp_path, monkeypatch):
    if lines is not None:
        (tmp_path / "rows.data").write_text("\n".join(lines), "latin-1")
    with pytest.raises(SystemExit, match=rf"^Cannot read rows.data: .*{cause}.*\Z"):
        run_example("credit_approval.py", monkeypatch, "rows.data")


@pytest.mark.parametrize("topics", [["boats", "cakes"], ["boats", "cakes", "stars"]])
def test_the_text_example_finds_each_topic_s_words(topics, tmp_path, monkeypatch, capsys):
    rng = np.random.default_rng(0)
    for topic in topics:
        (tmp_path / topic).mkdir()
        vocabulary = [f"{topic}{n}" for n in range(8)] + [f"common{n}" for n in range(12)]
        for number in range(30):
            (tmp_path / topic / f"{number}.txt").write_text(" ".join(rng.choice(vocabulary, 30)))
    run_example("text_classification.py", monkeypatch, tmp_path)
    printed = capsys.readouterr().out
    assert printed.count("accuracy 100.0%") == 2
    for topic in topics:
        assert re.search(rf"^  {topic}: ({topic}\d(, |$)){{6}}", printed, re.MULTILINE)


def test_the_text_example_says_what_a_folder_lacks(tmp_path, monkeypatch):
    with pytest.raises(SystemExit, match="two or more subfolders"):
        run_example("text_classification.py", monkeypatch, tmp_path)
