"""The settings under which a stream is a log: nothing in it is ever dropped, changed or added by others."""

from typing import Any

from epochboard.server.log.generations import Generation

_REQUIRED = {
    "storage": "file",
    "retention": "limits",
    "discard": "new",
    "deny_delete": True,
    "deny_purge": True,
}
_FORBIDDEN = (
    "max_age",
    "no_ack",
    "allow_rollup_hdrs",
    "allow_msg_ttl",
    "allow_msg_schedules",
    "mirror",
    "sources",
    "subject_transform",
)
RESTORING = "being restored"
"""The description of a stream until its restore has ended. Part of a log would pass for a whole one."""


def compression(replicas: int) -> dict[str, str]:
    """The broker compresses each block of a stream's file once it is full. That is safe only with one replica.

    After a crash, nats-server 2.15.1 cuts a replica back to its last Raft snapshot, compresses the block that it cut,
    and then appends to it as if it had not. Nothing in that block can be read again. There, `packing` does the job.
    """
    return {"compression": "s2" if replicas == 1 else "none"}


def stream_config(generation: Generation, replicas: int, *, restoring: bool = False) -> dict[str, Any]:
    return {
        "description": RESTORING if restoring else "",
        "name": generation.stream,
        "subjects": generation.subjects,
        "num_replicas": replicas,
        **_REQUIRED,
        **compression(replicas),
    }


def unsafe_settings(config: dict[str, Any], generation: Generation, replicas: int) -> list[str]:
    """What is wrong with an existing stream. Limits on its size are safe, since `discard` is `new`."""
    required = {**_REQUIRED, "subjects": generation.subjects}
    wrong = [f"{name} must be {value}" for name, value in required.items() if config.get(name) != value]
    wrong += [f"{name} must not be set" for name in _FORBIDDEN if config.get(name)]
    if config.get("max_msgs_per_subject", -1) > 0:
        wrong.append("max_msgs_per_subject must not be set")
    if config.get("persist_mode") == "async":
        wrong.append("persist_mode must not be async")
    if config.get("num_replicas", 1) < replicas:
        wrong.append(f"num_replicas must be at least {replicas}")
    return wrong
