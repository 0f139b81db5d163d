"""The development server speaks no TLS, so a proxy on loopback does that for it, as a load balancer would."""

import asyncio
import ssl
from contextlib import suppress

import hpack
import pytest
import trustme

from flowbound.client import FlowClient, InvalidInput, Unavailable, connect

_HTTP2_PREFACE_BYTES = 24
_HEADERS_FRAME = 1


class Proxy:
    def __init__(self, upstream):
        self._upstream = upstream.split(":")
        self.authorizations = set()

    async def serve(self, reader, writer):
        from_server, to_server = await asyncio.open_connection(*self._upstream)
        answering = asyncio.create_task(self._pass_back(from_server, writer))
        headers = hpack.Decoder()
        try:
            with suppress(EOFError, OSError):
                to_server.write(await reader.readexactly(_HTTP2_PREFACE_BYTES))
                while head := await reader.readexactly(9):
                    body = await reader.readexactly(int.from_bytes(head[:3]))
                    if head[3] == _HEADERS_FRAME:
                        self.authorizations.add(dict(headers.decode(body)).get("authorization"))
                    to_server.write(head + body)
        finally:
            answering.cancel()
            to_server.close()

    async def _pass_back(self, from_server, writer):
        while chunk := await from_server.read(65536):
            writer.write(chunk)


@pytest.fixture
async def proxy(temporal_server, tmp_path, monkeypatch):
    """It demands a client certificate. Temporal's standard variables point at it."""
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("temporal.test").configure_cert(context)
    authority.configure_trust(context)
    context.verify_mode = ssl.CERT_REQUIRED
    context.set_alpn_protocols(["h2"])
    client = authority.issue_cert("worker.test")
    files = {
        "SERVER_CA_CERT": authority.cert_pem,
        "CLIENT_CERT": client.cert_chain_pems[0],
        "CLIENT_KEY": client.private_key_pem,
    }
    for name, pem in files.items():
        pem.write_to_path(tmp_path / name)
        monkeypatch.setenv(f"TEMPORAL_TLS_{name}_PATH", str(tmp_path / name))

    proxy = Proxy(temporal_server.address)
    server = await asyncio.start_server(proxy.serve, "127.0.0.1", 0, ssl=context)
    monkeypatch.setenv("TEMPORAL_ADDRESS", f"127.0.0.1:{server.sockets[0].getsockname()[1]}")
    monkeypatch.setenv("TEMPORAL_TLS_SERVER_NAME", "temporal.test")
    monkeypatch.setenv("TEMPORAL_API_KEY", "a-test-key")
    yield proxy
    server.close()


async def test_a_flow_runs_over_mutual_tls_and_every_call_carries_the_api_key(shop, proxy):
    await shop.open({"a": {"automations": {"go": {"action": "fn.go"}}}}, "def go(ctx): mark('ran')", worker=False)
    shop.client = FlowClient(await connect(), shop.name, timeout=60)
    await shop.start_worker(shop.client.temporal)
    assert (await shop.run("a.go")).status == "completed"
    assert shop.marks() == ["ran"]
    assert proxy.authorizations == {"Bearer a-test-key"}


async def test_a_server_with_another_name_is_not_sent_the_key(proxy, monkeypatch):
    monkeypatch.setenv("TEMPORAL_TLS_SERVER_NAME", "other.test")
    with pytest.raises(Unavailable, match="TLS settings"):
        await connect()
    assert proxy.authorizations == set()


async def test_a_missing_certificate_file_is_a_plain_error(proxy, monkeypatch, tmp_path):
    monkeypatch.setenv("TEMPORAL_TLS_CLIENT_CERT_PATH", str(tmp_path / "gone.pem"))
    with pytest.raises(InvalidInput, match=r"gone\.pem"):
        await connect()
