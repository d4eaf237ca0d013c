"""The race's rules, and the tables that are written from its results."""

import pytest

from bench import publish, results
from bench.race import rules
from bench.race.rows import FAMILIES, Row
from bench.scaling import recording
from fastml import SVCCV
from tests.support import D, Y

PEER = {"fit": 8.0, "objective": -100.0, "score": 0.9}


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({"objective": -99.99, "score": 0.898}, []),
        ({"objective": -99.9}, ["objective"]),
        ({"objective": float("nan")}, ["objective"]),
        ({"score": 0.89}, ["test score"]),
        ({"score": 0.88, "other seeds' scores": [0.88, 0.9, 0.89]}, []),
        ({"score": 0.88, "other seeds' scores": [0.88, 0.881, 0.879]}, ["test score"]),
        ({"epochs": 9}, ["epochs"]),
    ],
)
def test_a_worse_model_is_named(change, expected):
    ours = PEER | {"epochs": 10} | change
    assert rules.shortcomings(Row("", "", {"max_iter": 10}), ours, {"peer": PEER}) == expected


def test_publishing_keeps_a_miss_in_the_mean_and_leaves_out_unfinished_families(
    tmp_path, monkeypatch
):
    monkeypatch.setattr(results, "FOLDER", tmp_path)
    result = {"fastml": PEER | {"fit": 0.5}, "peers": {"intelex": PEER}, "skipped": []}
    for row, worse_in in zip(FAMILIES["search"].rows, ([], ["test score"]), strict=True):
        results.save("race-search", row.name, result | {"worse in": worse_in})
    results.save("race-linear", FAMILIES["linear"].rows[0].name, result | {"worse in": []})
    (tmp_path / "docs" / "pictures").mkdir(parents=True)
    pages = "README.md", "docs/benchmarks.md"
    for page in pages:
        (tmp_path / page).write_bytes((results.ROOT / page).read_bytes())
    publish.main(tmp_path)
    for page in pages:
        text = (tmp_path / page).read_text("utf-8")
        assert "| C and gamma search, `fit` | intelex | 4.0x | 1.0x | 1 of 2 |" in text
        assert "Linear and hard-margin SVM, `fit`" not in text
    assert (tmp_path / "docs" / "pictures" / "speed.png").stat().st_size > 5000


def test_the_recorder_sees_a_searchs_tasks(monkeypatch):
    kinds = []
    monkeypatch.setattr("joblib.Parallel", recording.in_turn(lambda kind, *_: kinds.append(kind)))
    SVCCV(n_jobs=2).fit(D, Y)
    assert (kinds[0], kinds[-1]) == (recording.OPEN, recording.CLOSE)
    assert recording.TASK_END in kinds
