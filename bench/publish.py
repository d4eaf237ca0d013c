"""Rewrites the figures of the README, docs/benchmarks.md and docs/cores.md from bench/results.

python -m bench.publish
"""

import re
from collections.abc import Iterable
from pathlib import Path
from statistics import geometric_mean

from bench import chart, results
from bench.race.rows import FAMILIES, HEADLINES
from bench.race.rules import mean_and_worst
from bench.results import Figures
from bench.scaling.cases import CORES, MIN_SECONDS, counts_on_two

Races = dict[str, dict[str, Figures]]


def finished_races() -> Races:
    """The headline families with a result for every row. A mean of some rows would mislead."""
    races = {}
    for name in HEADLINES:
        saved, rows = results.load(f"race-{name}"), [row.name for row in FAMILIES[name].rows]
        if missing := [row for row in rows if row not in saved]:
            print(f"{name} is left out, as it has no result for {', '.join(missing)}.")
        else:
            races[name] = {row: saved[row] for row in rows}
    return races


def _table(header: list[str], rows: Iterable[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (header, ["---"] * len(header), *rows))


def _peers(name: str, rows: dict[str, Figures]) -> str:
    names = []
    for peer in FAMILIES[name].peers:
        if count := sum(peer in result["peers"] for result in rows.values()):
            names.append(peer if count == len(rows) else f"{peer} (run on {count} of the rows)")
    return ", ".join(names)


def _call_name(call: str) -> str:
    return re.sub(r"^\w+", r"`\g<0>`", call)


def headline(races: Races) -> str:
    lines = [
        [
            HEADLINES[name] + (f", {_call_name(call)}" if name != "stream" else ""),
            _peers(name, rows),
            *(f"{figure:.1f}x" for figure in mean_and_worst(rows.values(), call)),
            f"{sum(bool(result['worse in']) for result in rows.values())} of {len(rows)}",
        ]
        for name, rows in races.items()
        for call in FAMILIES[name].calls
    ]
    return _table(["Task", "Faster than the best of", "Geometric mean", "Worst", "Misses"], lines)


def machines(races: Races, with_versions: bool) -> str:
    sentences = set()
    for run in (result["run"] for rows in races.values() for result in rows.values()):
        versions = ", ".join(" ".join(each) for each in run["versions"].items())
        sentences.add(
            f"Measured on {run['cores']} cores ({run['processor']}, {run['instruction set']})"
            + (f", with {versions}." if with_versions else ".")
        )
    return "\n".join(sorted(sentences))


def scaling(rows: dict[str, Figures]) -> list[str]:
    ratios = [each["measured on 2"] for name, each in rows.items() if counts_on_two(name, each)]
    run = next(iter(rows.values()))["run"]
    summary = (
        f"On {run['cores']} cores ({run['processor']}, {run['instruction set']}), two threads are "
        f"{geometric_mean(ratios):.2f}x one on the {len(ratios)} fits of over {MIN_SECONDS} s "
        f"(geometric mean), and {min(ratios):.2f}x at worst."
    )
    columns = ["measured on 2", *(f"simulated on {n_cores}" for n_cores in CORES)]
    lines = (
        [
            name,
            f"{each['seconds on one thread']:.2f}",
            *(
                f"{each[column]:.2f}" if column.endswith(" 2") else f"{each[column]:.1f}"
                for column in columns
            ),
        ]
        for name, each in sorted(rows.items())
    )
    return [summary, _table(["Call", "One thread, s", *map(str.capitalize, columns)], lines)]


def rewrite(page: Path, *paragraphs: str) -> None:
    before, _, after = re.split(r"(?s)<!-- results -->(.*)<!-- end -->", page.read_text("utf-8"))
    block = "\n\n".join(["<!-- results -->", *paragraphs, "<!-- end -->"])
    page.write_text(before + block + after, "utf-8")


def main(root: Path = results.ROOT) -> None:
    if rows := results.load("scaling"):
        rewrite(root / "docs/cores.md", *scaling(rows))
    if not (races := finished_races()):
        raise SystemExit("There is nothing to publish: run the race first.")
    chart.draw(races, root / "docs" / "pictures" / "speed.png")
    picture = "![Speed against the fastest peer](docs/pictures/speed.png)"
    rewrite(root / "README.md", picture, headline(races), machines(races, False))
    rewrite(root / "docs/benchmarks.md", machines(races, True), headline(races))


if __name__ == "__main__":
    main()
