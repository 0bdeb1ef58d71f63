"""Runs many seeds, or one with its transcript. Exits 1 if any breaks a promise."""

import argparse
import sys
import time
import traceback
from collections import Counter
from concurrent.futures import ProcessPoolExecutor

from tests.simulation.run import simulate


def _outcome(seed):
    started = time.process_time()
    result = simulate(seed)
    return seed, result.violation and str(result.violation), result.seen, time.process_time() - started


def _one(seed):
    result = simulate(seed, print)
    if result.violation:
        traceback.print_exception(result.violation, file=sys.stdout)
    print(f"Seed {seed}, digest {result.digest}: {result.violation or 'clean'}")
    return bool(result.violation)


def _many(seeds, jobs):
    started, seen, failures, cpu = time.monotonic(), Counter(), 0, 0.0
    with ProcessPoolExecutor(jobs) as pool:
        for seed, violation, counts, seconds in pool.map(_outcome, seeds, chunksize=20):
            seen, cpu = seen + counts, cpu + seconds
            if violation:
                failures += 1
                print(f"Seed {seed}: {violation[:300]}", flush=True)
    print(", ".join(f"{name}: {count:,}" for name, count in sorted(seen.items())))
    took = f"{time.monotonic() - started:.0f} s, {cpu / len(seeds) * 1000:.0f} ms of CPU each"
    print(f"{len(seeds) - failures:,} of {len(seeds):,} seeds clean in {took}.")
    if failures:
        print("For a transcript: python -m tests.simulation --seed SEED")
    return bool(failures)


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.simulation", description=__doc__)
    parser.add_argument("--seeds", type=int, default=1000, metavar="N", help="how many to run")
    parser.add_argument("--start", type=int, default=0, metavar="S", help="the first of them")
    parser.add_argument("--jobs", type=int, default=1, metavar="N", help="how many processes")
    parser.add_argument("--seed", type=int, metavar="S", help="run this one only, and print its transcript")
    given = parser.parse_args()
    if min(given.seeds, given.jobs) < 1:
        parser.error("--seeds and --jobs are at least 1")
    if given.seed is not None:
        return _one(given.seed)
    return _many(range(given.start, given.start + given.seeds), given.jobs)


if __name__ == "__main__":
    sys.exit(main())
