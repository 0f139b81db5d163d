# For each case of the evaluation: a right answer, written by a model, and the slip that makes it a wrong one.
# `add` is appended to a file, `records` go into workspace.yml, and `edit` and `slip` replace text.

record_from_event:
  records: "shortage: {fields: {product: {type: text}, remaining: {type: number}}}"
  add:
    agents/log.yml: "automations: {keep: {when: {event: stock.stock_low}, action: new.keep}}"
    functions/new.py: |
      async def keep(ctx):
          data = ctx.trigger.payload["data"]
          await ctx.records.create("shortage", {"product": data["product"], "remaining": data["remaining"]})
  slip: ['data["product"]', '"flour"']

rule_on_a_number:
  add:
    agents/buyer.yml: |
      automations:
        ask: {when: {event: stock.stock_low, rules: [{field: remaining, op: lt, value: 6}]}, action: new.ask}
    functions/new.py: "async def ask(ctx): await ctx.approvals.request('Reorder?')"
  slip: ["op: lt,", "op: lte,"]

new_event:
  add:
    agents/menu.yml: |2
        off: {when: {event: stock.stock_low}, action: new.off}
      events: {dish_off: {description: A dish is off., fields: {dish: {type: text}}}}
    functions/new.py: |
      from menu import DISHES
      async def off(ctx):
          for dish in [dish for dish, needs in DISHES.items() if ctx.trigger.payload["data"]["product"] in needs]:
              await ctx.events.publish("dish_off", {"dish": dish})
  slip: ["in needs]", "in needs or True]"]

notify:
  add:
    agents/runner.yml: |
      channels: {kitchen: {kind: webhook, url_env: KITCHEN_URL}}
      automations:
        tell: {when: {event: stock.stock_low}, notify: {channel: kitchen, template: "{{ trigger.data.product }}"}}
  slip: ["{{ trigger.data.product }}", "Something is low."]

check_with_a_condition:
  add:
    agents/sales.yml: |
      events: {slow_day: {description: Takings are low., fields: {total: {type: money}}}}
      automations: {watch: {check: new.total, continue_if: [{field: total, op: lt, value: 500}], action: new.tell}}
    functions/new.py: |
      async def total(ctx): return ctx.trigger.payload
      async def tell(ctx): await ctx.events.publish("slow_day", ctx.check)
  slip: ["op: lt, value: 500", "op: gt, value: 0"]

team_task:
  add:
    agents/main.yml: |2
        enquire:
          when: {event: stock.stock_low, rules: [{field: level, op: eq, value: low}]}
          task: {prompt: Ask Sales how last week went., allow: [ask_sales]}
  slip: ["allow: [ask_sales]}", "allow: []}"]

after_approval:
  records: "refund: {fields: {order: {type: text}, amount: {type: money}}}"
  add:
    agents/till.yml: |
      automations:
        refund: {action: new.ask}
        save: {when: {event: approval.decided, rules: [{field: key, op: eq, value: refund}]}, action: new.save}
    functions/new.py: |
      async def ask(ctx):
          await ctx.approvals.request("Refund?", ctx.trigger.payload, key="refund")
      async def save(ctx):
          await ctx.records.create("refund", ctx.trigger.payload["data"]["data"])
  slip: ['key="refund")', 'key="refund"); await ctx.records.create("refund", ctx.trigger.payload)']

chain_of_three:
  records: "expense: {fields: {product: {type: text}}}"
  add:
    agents/buyer.yml: |
      events: {order_placed: {description: An order is placed., fields: {product: {type: text}}}}
      automations: {order: {when: {event: stock.stock_low}, action: new.order}}
    agents/books.yml: "automations: {book: {when: {event: buyer.order_placed}, action: new.book}}"
    functions/new.py: |
      async def order(ctx): await ctx.events.publish("order_placed", {"product": ctx.trigger.payload["data"]["product"]})
      async def book(ctx): await ctx.records.create("expense", {"product": ctx.trigger.payload["data"]["product"]})
  slip: ["event: buyer.order_placed", "event: stock.stock_low"]

change_a_rule:
  edit: ["field: level, op: eq, value: critical", "field: product, op: ne, value: flour"]
  slip: ["op: ne, value: flour", "op: exists"]

built_in_event:
  add:
    agents/sales.yml: |
      events: {campaign_live: {description: A campaign has begun., fields: {product: {type: text}}}}
      automations: {tell: {when: {event: record.created}, action: new.tell}}
    functions/new.py: |
      async def tell(ctx):
          await ctx.events.publish("campaign_live", {"product": ctx.trigger.payload["data"]["values"]["product"]})
  slip: ["event: record.created", "event: record.updated"]
