"""The client's side of TLS and throttling, against a server on loopback that plays the API server."""

import asyncio
import contextlib
import datetime
import json
import ssl
from unittest import mock

import pytest
from aiohttp import ClientTimeout, web

from moorline_common import certificates
from moorline_common.errors import Unavailable
from moorline_common.runtime.clock import Clock
from moorline_kube.client import ApiError
from moorline_kube.connection import Connection, Request
from moorline_kube.rest import RestClient
from moorline_model import kinds

NOW = datetime.datetime.now(datetime.UTC)
AUTHORITY = certificates.new_authority("test", NOW)


class ImpatientClock(Clock):
    def __init__(self):
        self.slept = []

    async def sleep(self, seconds):
        self.slept.append(seconds)


def save(path, request):
    pair = certificates.sign(request, AUTHORITY, NOW, datetime.timedelta(days=1))
    path.write_text(pair.key_text + pair.certificate_text)


@contextlib.asynccontextmanager
async def connected(folder, handler, clock):
    (folder / "ca").write_text(AUTHORITY.certificate_text)
    save(
        folder / "server",
        certificates.CertificateRequest("api", [certificates.host("127.0.0.1")], [certificates.SERVER]),
    )
    save(folder / "client", certificates.client("old", "test://old"))
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=folder / "ca")
    tls.verify_mode = ssl.CERT_REQUIRED
    tls.load_cert_chain(folder / "server")
    runner = web.ServerRunner(web.Server(handler))
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=tls).start()
        cluster = {"server": f"https://127.0.0.1:{runner.addresses[0][1]}", "certificate-authority": str(folder / "ca")}
        user = dict.fromkeys(("client-certificate", "client-key"), str(folder / "client"))
        settings = {"clusters": [{"name": "c", "cluster": cluster}], "users": [{"name": "u", "user": user}]}
        settings |= {"current-context": "x", "contexts": [{"name": "x", "context": {"cluster": "c", "user": "u"}}]}
        (folder / "kubeconfig").write_text(json.dumps(settings))
        async with Connection.open(folder / "kubeconfig", clock) as connection:
            yield connection
    finally:
        await runner.cleanup()


async def test_a_client_certificate_that_was_replaced_is_taken_up(tmp_path):
    async def handler(request):
        ((_, identity),) = request.get_extra_info("peercert")["subjectAltName"]
        return web.Response(status=200 if identity == "test://new" else 401, text=identity)

    async with connected(tmp_path, handler, Clock()) as connection:
        save(tmp_path / "client", certificates.client("new", "test://new"))
        with pytest.raises(ApiError, match="test://old"):
            await connection.send(Request("GET", "/"))
        assert await connection.send(Request("GET", "/")) == b"test://new"


@pytest.mark.parametrize(
    ("answers", "slept", "succeeds"),
    [(["8", "2"], [8, 2], True), ([None, "soon"], [0.5, 1], True), (["20", "20"], [20], False)],
)
async def test_a_throttled_request_is_repeated_when_the_server_says(tmp_path, answers, slept, succeeds):
    remaining, clock = list(answers), ImpatientClock()

    async def handler(_):
        if not remaining:
            return web.Response(text="done")
        asked = remaining.pop(0)
        return web.Response(status=429, text="slow down", headers={"Retry-After": asked} if asked else {})

    async with connected(tmp_path, handler, clock) as connection:
        with contextlib.nullcontext() if succeeds else pytest.raises(ApiError, match="slow down"):
            assert await connection.send(Request("GET", "/")) == b"done"
    assert clock.slept == slept


async def test_a_server_that_does_not_answer_is_named_as_the_cause(tmp_path):
    given_up = asyncio.Event()

    async def handler(request):
        await given_up.wait()
        return web.Response()

    async with connected(tmp_path, handler, Clock()) as connection:
        with pytest.raises(Unavailable, match=r"API server https://127.0.0.1:\d+: no answer in time"):
            await connection.send(Request("GET", "/", timeout=ClientTimeout(total=0.1)))
        given_up.set()


@pytest.mark.parametrize(("entries", "seconds"), [(1, 10), (16_384, 60)])
async def test_a_large_write_may_take_as_long_as_the_api_server_allows(entries, seconds):
    connection = mock.AsyncMock()
    connection.send.return_value = b'{"metadata": {"name": "wide"}}'
    allocations = {str(offset): {"id": "moorline"} for offset in range(entries)}
    await RestClient(connection, None, "").update(
        kinds.IP_POOL, ("cni", "wide"), {"spec": {"allocations": allocations}}
    )
    assert connection.send.call_args.args[0].timeout.total == seconds
