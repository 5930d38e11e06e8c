import asyncio
import socket

import pytest
import uvloop

from moorline_common.process import report_stray
from moorline_common.runtime.tasks import run_until_first, task_scope


async def test_a_cancellation_is_not_lost_while_a_group_winds_up():
    winding_up, may_end = asyncio.Event(), asyncio.Event()

    async def slow_to_stop():
        try:
            await asyncio.Future()
        finally:
            winding_up.set()
            await may_end.wait()

    outer = asyncio.create_task(run_until_first(slow_to_stop(), asyncio.sleep(0)))
    await winding_up.wait()
    outer.cancel()
    may_end.set()
    with pytest.raises(asyncio.CancelledError):
        await outer


async def test_a_failed_background_task_ends_its_owner():
    async def fail():
        raise KeyError

    with pytest.raises(KeyError):
        async with task_scope() as tasks:
            tasks.create_task(fail())
            await asyncio.Future()


def test_only_an_answer_to_a_tls_peer_that_hung_up_goes_unreported(caplog):
    async def report():
        loop, (near, far) = asyncio.get_running_loop(), socket.socketpair()
        with far:
            _, writer = await asyncio.open_connection(sock=near)
            writer.close()
            await writer.wait_closed()
            with pytest.raises(RuntimeError) as closed:
                writer.write(b"late")
        report_stray(loop, {"message": "Fatal error on SSL protocol", "exception": closed.value})
        assert not caplog.records
        report_stray(loop, {"message": "Fatal error on SSL protocol", "exception": RuntimeError("other")})
        report_stray(loop, {"message": "Exception in callback", "exception": closed.value})
        assert len(caplog.records) == 2

    uvloop.run(report())
