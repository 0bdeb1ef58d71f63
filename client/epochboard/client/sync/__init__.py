"""The client without `await`. docs/guides/sync.md describes each name.

`board`, `parts` and `checkouts` are the blocking objects, each a `proxy` for an async one. `keeper` owns the thread and
its event loop, and `bridge` carries calls there and back.
"""

from epochboard.client.sync.board import SyncBoard, connect_sync
from epochboard.client.sync.checkouts import SyncCheckout, checkout_sync
from epochboard.client.sync.parts import (
    SyncChange,
    SyncChoice,
    SyncEffectHandle,
    SyncFiles,
    SyncHold,
    SyncTask,
    SyncTaskHandle,
    SyncTurn,
    SyncWatch,
    SyncWorker,
)

__all__ = [
    "SyncBoard",
    "SyncChange",
    "SyncCheckout",
    "SyncChoice",
    "SyncEffectHandle",
    "SyncFiles",
    "SyncHold",
    "SyncTask",
    "SyncTaskHandle",
    "SyncTurn",
    "SyncWatch",
    "SyncWorker",
    "checkout_sync",
    "connect_sync",
]
