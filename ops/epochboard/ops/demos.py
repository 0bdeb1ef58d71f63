"""The examples, as `epochboard demo` runs them. Each is a file with `async def main(target)`."""

import ast
import importlib
import sys
from pathlib import Path

TOUR = "tour"


def _folder() -> Path:
    """Beside this package in an installed wheel, and at the top of a checkout."""
    package = Path(__file__).resolve().parent
    installed = package.parent / "examples"
    return installed if installed.is_dir() else package.parents[2] / "examples"


def catalogue() -> dict[str, str]:
    """The first line of each example's docstring, by its name."""
    return {
        path.stem.replace("_", "-"): (ast.get_docstring(ast.parse(path.read_text("utf-8"))) or "").partition("\n")[0]
        for path in sorted(_folder().glob("*.py"))
    }


async def run(name: str, target: str) -> None:
    """`name` is one from the catalogue."""
    sys.path.insert(0, str(_folder()))
    await importlib.import_module(name.replace("-", "_")).main(target)
