import os

import aiohttp


async def refund(order: str, payment: str, cents: int) -> str:
    """Ask Stripe for a refund, and return its id."""
    headers = {
        "Authorization": f"Bearer {os.environ['STRIPE_API_KEY']}",
        # For the one gap that no engine can close: a crash after Stripe has answered and before that is stored.
        "Idempotency-Key": f"refund-{order}",
    }
    url, form = f"{os.environ['STRIPE_API_URL']}/v1/refunds", {"payment_intent": payment, "amount": cents}
    async with aiohttp.request("POST", url, data=form, headers=headers, raise_for_status=True) as response:
        return (await response.json())["id"]
