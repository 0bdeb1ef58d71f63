"""The parts of a large value may reach the log in any order."""

import hashlib
import sqlite3
from contextlib import closing

import pytest

from epochboard.projections.audit.values import Values
from epochboard.schemas.batches import FORMAT, Batch
from epochboard.schemas.events import Committed
from epochboard.schemas.footprints import Written
from epochboard.schemas.large import Part, Reference

TEXT = '"abcdefg"'
HASH = hashlib.sha256(TEXT.encode()).hexdigest()


def part(start):
    return Part(HASH, start, TEXT[start : start + 3])


def findings(parts):
    written = Written("k", "put", Reference(HASH, len(TEXT), TEXT[:3]).as_value())
    with closing(sqlite3.connect(":memory:")) as db:
        values = Values(db)
        values.feed(Batch(FORMAT, 1, 1, 0.0, "", [Committed("a", "t", 1, writes=(written,))], parts=list(parts)))
    return [each.kind for each in values.missing.values()]


@pytest.mark.parametrize(
    ("starts", "whole"),
    [
        ((0, 3, 6), True),
        ((6, 0, 3), True),
        ((3, 6, 0), True),
        ((0, 3, 0, 3, 6), True),
        ((6, 0), False),
        ((3, 6), False),
    ],
)
def test_a_value_is_missing_only_if_a_part_is(starts, whole):
    assert findings(map(part, starts)) == ([] if whole else ["MissingValue"])


def test_the_first_copy_of_a_part_counts_as_it_does_in_the_projections():
    assert findings([part(0), Part(HASH, 6, "bad"), part(6), part(3)]) == ["MissingValue"]
