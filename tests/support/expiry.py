"""Ending the open turns of a real board from outside."""

from tests.support.waiting import until


async def no_turn_is_open(board):
    async def none():
        return not (await board.status()).turns

    await until(none)


async def expire_turns(board):
    await board.configure(max_turn_age=0.01)
    await no_turn_is_open(board)
    await board.configure(max_turn_age=3600)
