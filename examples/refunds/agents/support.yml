description: Writes to customers.
instructions: You write short, plain messages to the customers of a shop.

automations:
  draft_message:
    when: {event: billing.refunded}
    task:
      prompt: Draft one sentence that tells the customer of this refund. They had paid for a cancelled order.
