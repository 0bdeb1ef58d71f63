import asyncio
import inspect


async def until(condition, timeout=60):
    """Polls a function, sync or async, until it returns something true, and returns that."""
    async with asyncio.timeout(timeout):
        while True:
            result = condition()
            if inspect.isawaitable(result):
                result = await result
            if result:
                return result
            await asyncio.sleep(0.02)
