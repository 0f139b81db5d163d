"""A stand-in for Stripe on this machine. No money moves.

python fake_stripe.py serve PORT               take refunds, and print each
python fake_stripe.py pay URL ORDER DOLLARS    send a signed payment event to Flowbound at URL
"""

import hmac
import json
import os
import sys
import time
from decimal import Decimal
from urllib.request import Request, urlopen
from uuid import uuid4

from aiohttp import web


def serve(port):
    async def refund(request):
        print("Refund:", dict(await request.post()), flush=True)
        return web.json_response({"id": f"re_{uuid4().hex[:12]}"})

    app = web.Application()
    app.router.add_post("/v1/refunds", refund)
    web.run_app(app, host="127.0.0.1", port=int(port))


def pay(url, order, dollars):
    cents = int(Decimal(dollars) * 100)
    payment = {"id": f"pi_{order}", "amount_received": cents, "currency": "usd", "metadata": {"order": order}}
    body = json.dumps({"id": f"evt_{uuid4().hex}", "type": "payment_intent.succeeded", "data": {"object": payment}})
    now = int(time.time())
    signature = hmac.digest(os.environ["STRIPE_WEBHOOK_SECRET"].encode(), f"{now}.{body}".encode(), "sha256").hex()
    headers = {"Content-Type": "application/json", "Stripe-Signature": f"t={now},v1={signature}"}
    with urlopen(Request(f"{url}/hooks/billing/review", body.encode(), headers)) as response:
        print(response.read().decode())


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["serve", port]:
            serve(port)
        case ["pay", url, order, dollars]:
            pay(url, order, dollars)
        case _:
            sys.exit(__doc__)
