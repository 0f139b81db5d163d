"""Made-up data. In your own workspace, these ask your log, metric and deploy systems through `ctx.http`."""

ERRORS = {"checkout": [{"error": "KeyError: 'currency'", "count": 1840, "first_seen": "14:02"}]}
ERROR_RATES = {"checkout": {"13:55": 0.002, "14:00": 0.002, "14:02": 0.31, "14:05": 0.31}}
DEPLOYS = {"checkout": [{"version": "v42", "at": "14:01"}, {"version": "v41", "at": "09:30"}]}


async def recent_errors(ctx, service: str) -> list:
    """The most frequent errors that a service logged in the last hour."""
    return ERRORS.get(service, [])


async def error_rate(ctx, service: str) -> dict:
    """The share of a service's requests that failed, by time."""
    return ERROR_RATES.get(service, {})


async def recent_deploys(ctx, service: str) -> list:
    """A service's deploys of today, newest first."""
    return DEPLOYS.get(service, [])
