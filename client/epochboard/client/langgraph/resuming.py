"""A resume value answers only the question that it was given for.

LangGraph hands a node's resume values to its `interrupt()` calls by position, and expects the same calls on each run.
But the board stops asking once it has its answer, and a tool that is done is not run again. Their values would go to
the next question, so that a "yes" to one thing approved another. So an effect puts a mark among the node's values
before it asks, and what follows that mark goes when it ends. LangGraph has no public way to do either.
"""

import itertools
from typing import Any, Literal

from langchain_core.runnables import RunnableConfig
from langgraph._internal._constants import CONFIG_KEY_SCRATCHPAD, CONFIG_KEY_SEND, RESUME

Asker = Literal["board", "tool"]


class ResumeValues:
    """Those of one call in the running node. Outside a graph there are none."""

    def __init__(self, config: RunnableConfig, call: str) -> None:
        self._conf, self._call = config.get("configurable", {}), call
        self._pad: Any = self._conf.get(CONFIG_KEY_SCRATCHPAD)

    @property
    def behind_others(self) -> bool:
        """Earlier calls of the node have yet to take their answers again."""
        at = self._find("board", "tool")
        return at is not None and at > self._position()

    def ask_as(self, asker: Asker) -> None:
        """Only a tool that has asked before gets values. The board takes no answer from one."""
        if self._pad is None:
            return
        if asker == "tool" and (at := self._find("tool")) is not None:
            self._count_from(at + 2)
        else:
            at = self._find("board", "tool")
            self._replace_from(self._position() if at is None else at, self._mark(asker))

    def forget(self) -> None:
        """The call has ended, and will not ask again."""
        if (at := self._find("board", "tool")) is not None:
            self._replace_from(at, [])

    def _mark(self, asker: Asker) -> list[str | None]:
        # It starts with None, so that a node which takes another path when it is run again does not read it as a yes.
        return [None, f"epochboard/{asker}/{self._call}"]

    def _find(self, *askers: Asker) -> int | None:
        values, marks = self._pad.resume if self._pad else [], [self._mark(each) for each in askers]
        return next((at for at in range(len(values)) if values[at : at + 2] in marks), None)

    def _replace_from(self, at: int, values: list[str | None]) -> None:
        self._pad.get_null_resume(True)
        self._pad.resume[at:] = values
        self._count_from(len(self._pad.resume))
        self._conf[CONFIG_KEY_SEND]([(RESUME, self._pad.resume)])

    def _position(self) -> int:
        """How many questions the node has asked in this run."""
        asked: int = self._pad.interrupt_counter()
        self._count_from(asked)
        return asked

    def _count_from(self, position: int) -> None:
        # The counter can only be advanced, and the object that has it is frozen.
        object.__setattr__(self._pad, "interrupt_counter", itertools.count(position).__next__)
