description: Sends back payments that arrive for cancelled orders.

events:
  refund_due:
    description: A refund is small enough to pay, or finance has approved it.
    tool: false
    fields:
      order: {type: text, required: true}
  refunded:
    description: Stripe has taken a refund.
    tool: false
    fields:
      order: {type: text, required: true}
      amount: {type: money, required: true}

automations:
  cancel_order:
    description: 'Run it with {"order": "A-17"}.'
    action: refunds.cancel_order

  review:
    when:
      webhook: {scheme: stripe, secret_env: STRIPE_WEBHOOK_SECRET}
      rules:
        - {field: type, op: eq, value: payment_intent.succeeded}
        - {field: data.object.currency, op: eq, value: usd}
        - {field: data.object.metadata.order, op: exists, value: true}
    # One run at a time for each order, so no two can both find that it has no refund yet.
    concurrency: {limit: 1, key: data.object.metadata.order}
    check: refunds.assess
    continue_if: [{field: owed, op: eq, value: true}]
    action: refunds.open_refund

  settle:
    when:
      event: approval.decided
      rules: [{field: agent, op: eq, value: billing}]
    action: refunds.settle

  lapse:
    when:
      event: approval.expired
      rules: [{field: agent, op: eq, value: billing}]
    action: refunds.lapse

  pay:
    when: {event: billing.refund_due}
    action: refunds.pay
