"""What a user's type checker makes of the client."""

import subprocess
import sys
from pathlib import Path

import pytest

PROGRAM = """
from typing import assert_type

from epochboard.client import Board, Task, Turn

async def awaited(tx: Turn) -> int:
    return 1

def plain(tx: Turn) -> str:
    return ""

async def use(board: Board, task: Task) -> None:
    number = await board.run(awaited, attempts=2)
    assert_type(number, int)
    assert_type(await board.run(plain), str)
    await board.run(lambda tx: awaited(tx))
    await task.run("awaited", awaited)
    await task.run("plain", plain)
"""


@pytest.mark.timeout(180)
def test_run_takes_async_and_plain_functions(tmp_path):
    (program := tmp_path / "program.py").write_text(PROGRAM)
    checked = subprocess.run(
        [sys.executable, "-m", "mypy", "--follow-imports=silent", "--config-file", "pyproject.toml", program],
        cwd=Path(__file__).parents[2],
        capture_output=True,
        text=True,
    )
    assert checked.returncode == 0, checked.stdout + checked.stderr
