"""The quick set of seeds, and that a seed is the whole of a run."""

import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

from tests.simulation.actors import COMMERCE, Customers, Jugglers
from tests.simulation.run import simulate

MUST_COME_ABOUT = (
    *(
        "server crash",
        "second leader",
        "clock jump",
        "stall",
        "cut connection",
        "client crash",
        "split",
        "expired session",
    ),
    *("batch in pieces", "abandoned pieces", "commit", "queued commit", "retracted commit", "CommitUnknown"),
    *("StaleGeneration", "CausalCascade", "BudgetExceeded", "effect done", "effect unknown", "effect undone"),
    *("recalled value", "retraction in parts", "group of tasks"),
    *("compaction", "compaction outrun", "relic"),
    *("erasure that waits", "erased key refused", "erased from the log"),
    *("read error", "outside edit noticed", "branch replayed"),
    *("reaction refused", "outdated act", "tainted message", "child's failure heard again"),
    *("large value", "webhook sent again", "lapsed checkout", "task woken by a task", "resent request"),
    *("read after its turn's end", "turn grew too old"),
)
_DIGESTS = "from tests.simulation.run import simulate; print(*(simulate(seed).digest for seed in range(6, 0, -1)))"


def python(*arguments, **environment):
    options = {"cwd": Path(__file__).parents[2], "env": os.environ | environment, "capture_output": True, "text": True}
    return subprocess.run([sys.executable, *arguments], check=True, **options).stdout


def test_the_quick_set_is_clean_and_meets_every_fault():
    results = [simulate(seed) for seed in range(100)]
    # A cascade is rare, and should not come and go with the kinds that a seed picks.
    results += [simulate(seed, kinds=COMMERCE) for seed in range(30)]
    # Likewise these, which any change to the work moves to another seed.
    rarities = {"compaction outrun": COMMERCE, "erased from the log": (Customers,), "turn grew too old": (Jugglers,)}
    for rare, kinds in rarities.items():
        for seed in range(300):
            if any(each.seen[rare] for each in results):
                break
            results.append(simulate(seed, kinds=kinds, compacting=True))
    assert {each.seed: str(each.violation) for each in results if each.violation} == {}
    seen = sum((each.seen for each in results), Counter())
    assert [name for name in MUST_COME_ABOUT if not seen[name]] == []


def test_a_seed_gives_the_same_run_in_any_process_and_order():
    digests = [simulate(seed).digest for seed in range(1, 7)]
    assert len(set(digests)) == len(digests)
    assert python("-c", _DIGESTS, PYTHONHASHSEED="1").split()[::-1] == digests


def test_a_transcript_tells_the_same_run():
    told = python("-m", "tests.simulation", "--seed", "3", PYTHONHASHSEED="2")
    assert told.endswith(f"Seed 3, digest {simulate(3).digest}: clean\n")
    assert "the faults stop" in told and '"kind":"commit"' in told
