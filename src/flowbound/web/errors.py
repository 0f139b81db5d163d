"""The one shape of an HTTP error: `{"error": {"code", "message"}}`."""

import structlog
from aiohttp import web
from aiohttp.typedefs import Handler

from flowbound.errors import FlowboundError, InvalidInput, NotFound, Refused, Unavailable

log = structlog.get_logger()


class Unauthenticated(FlowboundError):
    """The request does not prove who sent it."""


class TooLarge(InvalidInput):
    """The body is past the limit."""


_ANSWERS: dict[type[Exception], tuple[int, str]] = {
    InvalidInput: (400, "invalid_input"),
    Unauthenticated: (401, "unauthenticated"),
    NotFound: (404, "not_found"),
    Refused: (409, "refused"),
    TooLarge: (413, "too_large"),
    FlowboundError: (500, "internal"),
    Unavailable: (503, "unavailable"),
}


@web.middleware
async def errors_as_json(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except FlowboundError as error:
        status, code = next(_ANSWERS[kind] for kind in type(error).__mro__ if kind in _ANSWERS)
        response = _error(status, code, str(error), {"Retry-After": "5"} if isinstance(error, Unavailable) else {})
        if request.content.exception():  # A broken body ends the connection, so the client must not use it again.
            response.force_close()
        return response
    except web.HTTPError as error:
        headers = {name: value for name, value in error.headers.items() if name != "Content-Type"}
        return _error(error.status, error.reason.lower().replace(" ", "_"), error.text or error.reason, headers)
    except web.HTTPException:
        raise
    except Exception:
        log.exception("request failed", method=request.method, path=request.raw_path.partition("?")[0])
        return _error(500, "internal", "The server failed. Its log has the cause.", {})


def _error(status: int, code: str, message: str, headers: dict[str, str]) -> web.Response:
    return web.json_response({"error": {"code": code, "message": message}}, status=status, headers=headers)
