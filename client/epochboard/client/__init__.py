"""Epochboard's client. `__all__` is the whole public surface, and docs/client.md describes each name in it."""

from epochboard.client.board import Board, connect
from epochboard.client.effects import EffectHandle
from epochboard.client.errors import (
    ApprovalDenied,
    ApprovalExpired,
    BasisChanged,
    BudgetExceeded,
    Busy,
    CausalCascade,
    CausalCycle,
    CommitUnknown,
    Conflict,
    DidNotHappen,
    Difference,
    EffectFailed,
    EffectPending,
    EpochboardError,
    Fenced,
    Forbidden,
    Forgotten,
    InvalidInput,
    KeyReused,
    Overloaded,
    PhantomTool,
    ReachChanged,
    StaleGeneration,
    TaskCancelled,
    TaskClosed,
    TaskInvalidated,
    TurnExpired,
    Unavailable,
    WriteConflict,
)
from epochboard.client.holds import Hold
from epochboard.client.task import Task
from epochboard.client.tools import Context, Happened, NotFound, Tool, Unsure, board_tool
from epochboard.client.turn import Turn
from epochboard.client.views import Approval, Effect, Entry, ToolInfo
from epochboard.client.watch import Change, Watch
from epochboard.client.worker import Worker
from epochboard.schemas.footprints import Mark, Reach
from epochboard.schemas.queries import Status
from epochboard.schemas.records import Allow, Budget, Definition, Obligation, Settings
from epochboard.schemas.records import Task as TaskInfo
from epochboard.schemas.reports import Conflicts

__all__ = [
    "Allow",
    "Approval",
    "ApprovalDenied",
    "ApprovalExpired",
    "BasisChanged",
    "Board",
    "Budget",
    "BudgetExceeded",
    "Busy",
    "CausalCascade",
    "CausalCycle",
    "Change",
    "CommitUnknown",
    "Conflict",
    "Conflicts",
    "Context",
    "Definition",
    "DidNotHappen",
    "Difference",
    "Effect",
    "EffectFailed",
    "EffectHandle",
    "EffectPending",
    "Entry",
    "EpochboardError",
    "Fenced",
    "Forbidden",
    "Forgotten",
    "Happened",
    "Hold",
    "InvalidInput",
    "KeyReused",
    "Mark",
    "NotFound",
    "Obligation",
    "Overloaded",
    "PhantomTool",
    "Reach",
    "ReachChanged",
    "Settings",
    "StaleGeneration",
    "Status",
    "Task",
    "TaskCancelled",
    "TaskClosed",
    "TaskInfo",
    "TaskInvalidated",
    "Tool",
    "ToolInfo",
    "Turn",
    "TurnExpired",
    "Unavailable",
    "Unsure",
    "Watch",
    "Worker",
    "WriteConflict",
    "board_tool",
    "connect",
]
