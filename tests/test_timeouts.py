"""A test that is stuck ends, with its teardown, and the run goes on."""

import os
import subprocess
import sys
from pathlib import Path

STUCK = """
import asyncio, pytest

@pytest.fixture
def anyio_backend():
    return "asyncio"

@pytest.fixture
async def tidy():
    yield
    print("tidied up")

@pytest.fixture
async def stuck():
    yield
    await asyncio.Event().wait()

async def test_stuck(tidy):
    await asyncio.Event().wait()  # where it was stuck

async def test_fails_and_is_stuck_in_teardown(stuck):
    assert False

async def test_next():
    pass
"""


def test_a_stuck_test_or_teardown_fails_and_the_next_test_runs(tmp_path):
    (tmp_path / "test_stuck.py").write_text(STUCK)
    options = ["-qs", "-p", "tests.support.timeouts", "-o", "anyio_mode=auto", "--timeout", "2"]
    said = subprocess.run(
        [sys.executable, "-m", "pytest", *options],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(Path(__file__).parents[1])},
        capture_output=True,
        text=True,
        timeout=90,
    ).stdout
    assert "2 failed, 1 passed, 1 error" in said
    assert "tidied up" in said
    assert "where it was stuck" in said
