"""A pytest plugin that makes a stuck async test fail, instead of hanging the run.

pytest-timeout raises from a signal, once. That leaves anyio's runner inside the stuck test, so the teardown of its
fixtures queues behind it with no timer left. So the test is cancelled just before, and a teardown has its own timer.
"""

import asyncio
import functools
import inspect
import time

import pytest

_DEADLINE = pytest.StashKey[float]()
_SETTINGS = pytest.StashKey[object]()
_SHARE = 0.9


@pytest.hookimpl(tryfirst=True)
def pytest_timeout_set_timer(item, settings):
    item.stash[_SETTINGS] = settings
    item.stash[_DEADLINE] = time.monotonic() + _SHARE * settings.timeout


@pytest.hookimpl(wrapper=True)
def pytest_pyfunc_call(pyfuncitem):
    test = pyfuncitem.obj
    if _DEADLINE not in pyfuncitem.stash or not inspect.iscoroutinefunction(test):
        return (yield)

    @functools.wraps(test)
    async def bounded(**fixtures):
        async with asyncio.timeout(pyfuncitem.stash[_DEADLINE] - time.monotonic()):
            return await test(**fixtures)

    pyfuncitem.obj = bounded
    try:
        return (yield)
    finally:
        pyfuncitem.obj = test
        _start_afresh(pyfuncitem)  # The signal must not land in the middle of the report.


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_teardown(item):
    # Any failure, not only a timeout, makes pytest-timeout cancel its timer.
    _start_afresh(item)


def _start_afresh(item):
    if _SETTINGS in item.stash and not item.stash[_SETTINGS].func_only:
        item.config.hook.pytest_timeout_cancel_timer(item=item)
        item.config.hook.pytest_timeout_set_timer(item=item, settings=item.stash[_SETTINGS])
