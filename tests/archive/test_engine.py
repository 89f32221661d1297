"""Cancelled work has stopped by the time its caller goes on."""

import asyncio
import threading

import pytest

from app.archive.engine import Engine


async def test_a_query_that_begins_after_the_cancellation_is_stopped_too(tmp_path):
    engine, began, cancelled, ended = Engine("test", tmp_path, workers=1), threading.Event(), threading.Event(), []

    def work(cursor):
        began.set()
        cancelled.wait()
        try:
            cursor.execute("SELECT sum(hash(n)) FROM range(1e15::BIGINT) t(n)")
        finally:
            ended.append(True)

    running = asyncio.create_task(engine.run(work))
    await asyncio.to_thread(began.wait)
    running.cancel()
    asyncio.get_running_loop().call_later(0.05, cancelled.set)
    with pytest.raises(asyncio.CancelledError):
        await running
    assert ended
    assert await engine.rows("SELECT 1") == [(1,)]
    engine.close()
