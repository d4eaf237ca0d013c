"""No two files or folders depend on each other, in the C core or in the Python package."""

import ast
import re
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

import pytest

import fastml

ROOT = Path(__file__).resolve().parents[2]
if not Path(fastml.__file__).resolve().is_relative_to(ROOT / "fastml"):
    pytest.skip("reads a checkout's source, not a wheel's", allow_module_level=True)
Graph = dict[Path, set[Path]]

COMMENT = re.compile(r"/\*.*?\*/", re.DOTALL)
INCLUDE = re.compile(r'#include "(.+)"')
PROTOTYPE = re.compile(r"^\w[^;{}=]*\);", re.MULTILINE)
DEFINITION = re.compile(r"^(\w[^;{}=#]*?)\b(\w+)\((?!\()[^;{}]*\) \{", re.MULTILINE)
# A call that is not through a member, or any use of a name with the library's prefix.
USE = re.compile(r"(?<![\w.>])(\w+(?=\()|fm_\w+)")


def find_cycle(graph: Graph) -> list[str]:
    try:
        TopologicalSorter({node: needs - {node} for node, needs in graph.items()}).prepare()
    except CycleError as error:
        return [str(path.relative_to(ROOT)) for path in reversed(error.args[1])]
    return []


def by_folder(graph: Graph, top: Path) -> Graph:
    """Merges all the files under each folder of `top`."""

    def part(path: Path) -> Path:
        return top / path.relative_to(top).parts[0]

    merged: Graph = {}
    for path, needs in graph.items():
        merged.setdefault(part(path), set()).update(map(part, needs))
    return merged


def c_dependencies() -> Graph:
    """A file needs those that it includes and those that define the functions that it uses."""
    code = {path: COMMENT.sub("", path.read_text()) for path in (ROOT / "csrc").rglob("*.[ch]")}
    defined = {path: {name for _, name in DEFINITION.findall(text)} for path, text in code.items()}
    graph = {}
    for path, text in code.items():
        used = set(USE.findall(PROTOTYPE.sub("", text))) - defined[path]
        used -= defined.get(path.with_suffix(".c"), set())  # a header's macros use its functions
        # Only a header of the same folder can lend a function without the prefix.
        shared = {name for name in used if name.startswith("fm_")}
        graph[path] = {(path.parent / name).resolve() for name in INCLUDE.findall(text)} | {
            other
            for other, names in defined.items()
            if names & (used if (other.parent, other.suffix) == (path.parent, ".h") else shared)
        }
    return graph


def module_file(name: str) -> Path | None:
    stem = ROOT.joinpath(*name.split("."))
    files = stem / "__init__.py", stem.with_suffix(".py"), stem.with_suffix(".pyi")
    return next((path for path in files if path.exists()), None)


def imported_files(path: Path) -> set[Path]:
    """Imports inside functions and those for type checkers count too."""
    files = set()
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            files |= {module_file(alias.name) for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            files |= {
                module_file(f"{node.module}.{alias.name}") or module_file(node.module)
                for alias in node.names
            }
    return {file for file in files if file}


def python_dependencies() -> Graph:
    return {path: imported_files(path) for path in (ROOT / "fastml").rglob("*.py")}


def test_calls_are_found_where_no_include_shows_them():
    smo, simd = ROOT / "csrc/smo", ROOT / "csrc/simd"
    graph = c_dependencies()
    assert smo / "select.c" in graph[smo / "working_set.c"]
    assert simd / "tile.h" in graph[simd / "kernel_block.h"]
    assert find_cycle(graph | {smo / "select.c": {smo / "working_set.c"}})


@pytest.mark.parametrize(
    ("read", "top"),
    [(c_dependencies, "csrc"), (python_dependencies, "fastml")],
    ids=["C", "Python"],
)
class TestNoCycle:
    def test_between_files(self, read, top):
        assert find_cycle(read()) == []

    def test_between_folders(self, read, top):
        assert find_cycle(by_folder(read(), ROOT / top)) == []


@pytest.mark.parametrize("folder", ["_solvers", "_models"])
def test_solvers_and_models_import_no_estimator(folder):
    graph = python_dependencies()
    reached = {path for path in graph if path.parent.name == folder}
    assert reached
    while new := set().union(*(graph.get(path, set()) for path in reached)) - reached:
        reached |= new
    # Every estimator lives in a public folder, which the package's __init__.py imports.
    parts = {path.relative_to(ROOT / "fastml").parts[0] for path in reached}
    assert {part for part in parts if part == "__init__.py" or part[0] != "_"} == set()
