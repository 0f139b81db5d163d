# yaml-language-server: $schema=../.flowbound/schemas/agent.json
#
# Stock is plain Python on a schedule. It calls no model, so it costs no credits.
description: Watches the stock room.

events:
  stock_low:
    description: A product is about to run out.
    dedupe_hours: 24 # each product is reported once a day, however often the check finds it low
    fields:
      product: {type: text, required: true, description: The product's name.}
      remaining: {type: number, description: Portions left.}
      level: {type: choice, options: [low, critical]}

automations:
  check_stock:
    when: {schedule: "*/15 * * * *"}
    check: stock.find_low # the function `find_low` in functions/stock.py
    continue_if: [{field: count, op: gt, value: 0}]
    action: stock.raise_alerts
