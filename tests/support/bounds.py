"""Bounds so small that ordinary work passes them, and so takes the paths that otherwise only large work does."""

from contextlib import ExitStack, contextmanager
from unittest.mock import patch

from epochboard.schemas import batches, events, recall
from epochboard.server.core.intake import admission, windows
from epochboard.server.core.keys import groups


@contextmanager
def small_bounds(*, messages=False):
    with ExitStack() as patches:
        patches.enter_context(patch.object(events, "PART_BYTES", 4))
        patches.enter_context(patch.object(recall, "STATED_BYTES", 4))
        patches.enter_context(patch.object(groups, "FEW", 1))
        if messages:
            patches.enter_context(patch.object(admission, "NEW_CALLS", 1))
            patches.enter_context(patch.multiple(windows, BULKY_BYTES=300, WINDOW_BYTES=600, STEP_BYTES=900))
            patches.enter_context(patch.multiple(batches, MAX_MESSAGE_BYTES=1500, _PIECE_BYTES=1200))
        yield
