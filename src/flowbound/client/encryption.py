"""Optional encryption of all that passes through Temporal as a payload."""

import base64
import json
import os
from collections.abc import Sequence
from dataclasses import replace
from hashlib import sha256
from typing import Any

from temporalio.api.common.v1 import Payload
from temporalio.api.failure.v1 import Failure
from temporalio.converter import (
    DataConverter,
    DefaultFailureConverterWithEncodedAttributes,
    DefaultPayloadConverter,
    PayloadCodec,
    PayloadConverter,
)

from flowbound.errors import InvalidInput, Refused

KEYS_VARIABLE = "FLOWBOUND_PAYLOAD_KEYS"

_ENCRYPTED = b"binary/encrypted"
_KEY_ID = "encryption-key-id"
_KEY_BYTES = 32
_NONCE_BYTES = 12


def data_converter(keys: str | None = None) -> DataConverter:
    """For a `temporalio` client. `keys` is a comma-separated list, by default that in FLOWBOUND_PAYLOAD_KEYS."""
    listed = (os.environ.get(KEYS_VARIABLE, "") if keys is None else keys).replace(",", " ").split()
    if not listed:
        return replace(DataConverter.default, payload_converter_class=_KeylessPayloads)
    return DataConverter(payload_codec=_Codec([*map(_read_key, listed)]), failure_converter_class=_HiddenFailures)


def refuse_encrypted(payloads: Sequence[Payload]) -> None:
    """For payload converters. Without this, a process that has no keys would take ciphertext for bad input."""
    for payload in payloads:
        if payload.metadata.get("encoding") == _ENCRYPTED:
            raise _missing_key(payload)


class _Codec(PayloadCodec):
    """AES-256-GCM. The first key encrypts and every key decrypts. A plain payload is read as it is."""

    def __init__(self, keys: Sequence[bytes]) -> None:
        try:
            from cryptography.hazmat.primitives.ciphers.aead import AESGCM
        except ModuleNotFoundError:
            raise InvalidInput(f"{KEYS_VARIABLE} needs Flowbound's `encryption` extra. Install it.") from None
        self._ciphers = {sha256(key).hexdigest()[:8].encode(): AESGCM(key) for key in keys}
        self._current = next(iter(self._ciphers))

    async def encode(self, payloads: Sequence[Payload]) -> list[Payload]:
        return [self._encrypt(payload) for payload in payloads]

    async def decode(self, payloads: Sequence[Payload]) -> list[Payload]:
        return [self._decrypt(each) if each.metadata.get("encoding") == _ENCRYPTED else each for each in payloads]

    def _encrypt(self, payload: Payload) -> Payload:
        nonce = os.urandom(_NONCE_BYTES)
        sealed = self._ciphers[self._current].encrypt(nonce, payload.SerializeToString(), None)
        return Payload(metadata={"encoding": _ENCRYPTED, _KEY_ID: self._current}, data=nonce + sealed)

    def _decrypt(self, payload: Payload) -> Payload:
        from cryptography.exceptions import InvalidTag

        if (cipher := self._ciphers.get(payload.metadata.get(_KEY_ID, b""))) is None:
            raise _missing_key(payload)
        try:
            return Payload.FromString(cipher.decrypt(payload.data[:_NONCE_BYTES], payload.data[_NONCE_BYTES:], None))
        except (InvalidTag, ValueError):
            raise Refused("An encrypted payload has been altered or damaged.") from None


class _KeylessPayloads(DefaultPayloadConverter):
    def from_payloads(self, payloads: Sequence[Payload], type_hints: list[type] | None = None) -> list[Any]:
        refuse_encrypted(payloads)
        return super().from_payloads(payloads, type_hints)


class _HiddenFailures(DefaultFailureConverterWithEncodedAttributes):
    """Moves a failure's message and stack trace into a payload, where the codec reaches them."""

    def from_failure(self, failure: Failure, payload_converter: PayloadConverter) -> BaseException:
        # The SDK would ask the payload converter for them, and a worker's leaves untyped JSON unparsed.
        readable = Failure()
        readable.CopyFrom(failure)
        if failure.HasField("encoded_attributes"):
            readable.message = json.loads(failure.encoded_attributes.data)["message"]
        return super().from_failure(readable, payload_converter)


def _read_key(text: str) -> bytes:
    try:
        key = base64.b64decode(text, validate=True)
    except ValueError:
        key = b""
    if len(key) != _KEY_BYTES:
        raise InvalidInput(
            f"Each key in {KEYS_VARIABLE} must be {_KEY_BYTES} bytes in Base64, as from `openssl rand -base64 32`."
        )
    return key


def _missing_key(payload: Payload) -> Refused:
    key_id = payload.metadata.get(_KEY_ID, b"").decode(errors="replace")[:16]
    return Refused(f"A payload is encrypted with the key `{key_id}`, which {KEYS_VARIABLE} does not list.")
