import logging
import socket
import traceback

import aiohttp
import pytest

from flowbound.channels import send as send_module
from flowbound.channels.send import ChannelFailure
from flowbound.core.definitions.agent import Channel
from support.receivers import MailServer, WebhookReceiver

TEXT = "Fesleğen <b>az</b> & {bitiyor} \\n :smile:\nİkinci satır"


@pytest.fixture
async def send(monkeypatch):
    async def send(address, kind="webhook", key="flow-1/r1", title=""):
        monkeypatch.setenv("MANAGERS_URL", address)
        channel = Channel(kind=kind, url_env="MANAGERS_URL")
        await send_module.send(
            http, channel, text=TEXT, flow_id="flow-1", agent="Ilgın", idempotency_key=key, title=title
        )

    async with aiohttp.ClientSession() as http:
        yield send


async def failure_of(sending):
    with pytest.raises(ChannelFailure) as caught:
        await sending
    assert "MANAGERS_URL" in str(caught.value)
    assert "s3cret" not in "".join(line for line in traceback.format_exception(caught.value) if "File " not in line)
    return caught.value


async def test_a_webhook_gets_the_text_and_an_idempotency_key(send):
    async with WebhookReceiver() as receiver:
        await send(receiver.url)
    [delivery] = receiver.deliveries
    assert (delivery.body, delivery.key) == ({"text": TEXT, "flow_id": "flow-1", "agent": "Ilgın"}, "flow-1/r1")


async def test_a_key_in_any_script_stays_one_header(send):
    async with WebhookReceiver() as receiver:
        await send(receiver.url, key="sipariş\r\nX: 1")
    assert receiver.deliveries[0].key == "sipari%C5%9F%0D%0AX:%201"


async def test_a_message_taken_and_then_dropped_is_retried_under_the_same_key(send):
    async with WebhookReceiver("drop") as receiver:
        assert (await failure_of(send(receiver.url))).retryable
        await send(receiver.url)
    assert [delivery.key for delivery in receiver.deliveries] == ["flow-1/r1"] * 2


@pytest.mark.parametrize(("status", "retryable"), [(500, True), (429, True), (404, False), (307, False)])
async def test_a_refusal_says_whether_to_try_again(send, status, retryable):
    async with WebhookReceiver(status) as receiver:
        failure = await failure_of(send(receiver.url))
    assert (failure.retryable, len(receiver.deliveries)) == (retryable, 1)
    assert f"answered {status}" in str(failure)


async def test_a_silent_receiver_is_given_up_on(send, monkeypatch):
    monkeypatch.setattr(send_module, "TIMEOUT_SECONDS", 0.2)
    async with WebhookReceiver("hang") as receiver:
        assert (await failure_of(send(receiver.url))).retryable


@pytest.mark.parametrize(("kind", "scheme"), [("webhook", "http"), ("apprise", "json")])
async def test_a_receiver_that_is_down_is_worth_a_retry_and_stays_out_of_the_log(send, caplog, kind, scheme):
    caplog.set_level(logging.DEBUG)
    with socket.socket() as unlistening:
        unlistening.bind(("127.0.0.1", 0))
        failure = await failure_of(send(f"{scheme}://127.0.0.1:{unlistening.getsockname()[1]}/s3cret", kind))
    assert failure.retryable
    assert "s3cret" not in caplog.text


@pytest.mark.parametrize("kind", ["webhook", "apprise"])
@pytest.mark.parametrize("address", ["", "s3cret", "pigeon://s3cret", "http://[s3cret"])
async def test_a_wrong_address_is_not_worth_a_retry(send, caplog, kind, address):
    assert not (await failure_of(send(address, kind))).retryable
    assert "s3cret" not in caplog.text


async def test_an_email_arrives_with_its_text_as_text(send):
    async with MailServer() as mail:
        await send(mail.url, "apprise", title="Onay gerekiyor: ş\r\nBcc: other@example.com")
    [message] = mail.messages
    assert (message["To"], message["Bcc"]) == ("managers@example.com", None)
    assert message["Subject"] == "Onay gerekiyor: ş Bcc: other@example.com"
    assert message.get_body(("plain",)).get_content().replace("\r\n", "\n").strip() == TEXT
    assert message.get_content_type() == "text/plain"


async def test_a_refused_email_is_worth_a_retry(send):
    async with MailServer(refusing=True) as mail:
        assert (await failure_of(send(mail.url, "apprise"))).retryable


async def test_a_successful_apprise_delivery_keeps_the_address_out_of_the_log(send, caplog):
    caplog.set_level(logging.DEBUG)
    async with WebhookReceiver() as receiver:
        await send(receiver.url.replace("http", "json"), "apprise")
    assert receiver.deliveries[0].body["message"] == TEXT
    assert "s3cret" not in caplog.text
