"""Runs a program with fastml's estimators in place of scikit-learn's."""

import runpy
import sys
from importlib.util import find_spec
from pathlib import Path

from fastml import patch_sklearn

USAGE = f"""usage: python -m fastml script.py [arguments]
       python -m fastml -m module [arguments]

{__doc__}"""


def _refuse(reason: str) -> None:
    print(f"{USAGE}\n\nerror: {reason}", file=sys.stderr)
    raise SystemExit(2)


def run_module(name: str, arguments: list[str]) -> None:
    if not name or name.startswith(".") or find_spec(name.partition(".")[0]) is None:
        _refuse(f"there is no module named {name!r}")
    sys.argv = [name, *arguments]
    patch_sklearn()
    runpy.run_module(name, run_name="__main__", alter_sys=True)


def run_script(path: str, arguments: list[str]) -> None:
    if not Path(path).exists():
        _refuse(f"there is no file named {path!r}")
    sys.argv = [path, *arguments]
    if not sys.flags.safe_path:  # as Python would have it: the script's folder, not the current one
        sys.path[0] = str(Path(path).resolve().parent)
    patch_sklearn()
    runpy.run_path(path, run_name="__main__")


def main(words: list[str]) -> None:
    match words:
        case ["-h" | "--help", *_]:
            print(USAGE)
        case ["-m", name, *arguments]:
            run_module(name, arguments)
        case [path, *arguments] if not path.startswith("-"):
            run_script(path, arguments)
        case _:
            _refuse("expected a script, or -m and a module")


if __name__ == "__main__":
    main(sys.argv[1:])
