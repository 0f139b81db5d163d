name: refunds

members:
  ada: {role: admin}
  finance: {role: approver}

limits: {hours: 72}

records:
  cancellation:
    description: An order that will not be shipped.
    fields:
      order: {type: text, required: true}
  refund:
    description: At most one for each order. It is written before anyone is asked or paid.
    fields:
      order: {type: text, required: true}
      payment: {type: text, required: true, description: Stripe's id of the payment.}
      amount: {type: money, required: true}
      status: {type: choice, required: true, options: [awaiting_approval, expired, rejected, due, paid]}
      receipt: {type: text, description: Stripe's id of the refund.}

models:
  # No real model: `scripted` plays back the reply below.
  default:
    provider: scripted
    replies:
      support:
        - say: Your payment reached us after the order was cancelled, so we have sent it back.
