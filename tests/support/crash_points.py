"""Code for a server's process that makes it kill -9 itself at one step of its first compaction."""

STEPS = {
    "the draft is made": "compaction.draft:Draft.append",
    "the copy is written": "replica.shadow:Shadow.catch_up",
    "the copy is checked": "compaction.copy:Copy.catch_up",
    "the copy has caught up": "compaction.copy:Copy.commit",
    "the old log names the new one": "replica.replica:Replica.continue_in",
    "the projections are swapped": "log.stream:Log.adopt",
    "the new log is adopted": "replica.replica:Replica.drop_old_files",
    "the old files are gone": "log.generations:delete",
    "the old stream is gone": "log.generations:_create_empty",
}
"""What has happened, and the function that is about to run. The last comes only in a board's first compaction."""

_ARM = """
import os, pkgutil, signal
from epochboard.server.compaction.compactor import Compactor

async def compact(self, lead, real=Compactor._compact):
    owner, _, name = "epochboard.server.{}".replace(":", ".").rpartition(".")
    getattr(pkgutil.resolve_name(owner), name)
    setattr(pkgutil.resolve_name(owner), name, lambda *_: os.kill(os.getpid(), signal.SIGKILL))
    return await real(self, lead)

Compactor._compact = compact
"""


def dying_after(step):
    return _ARM.format(STEPS[step])
