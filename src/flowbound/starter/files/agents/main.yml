# yaml-language-server: $schema=../.flowbound/schemas/agent.json
#
# Main hears Stock's event and gives a model a task. Stock does not know who listens.
description: Runs the shop.
instructions: You run a small pizza shop. Ask your team before you decide, and keep your answers short.
team: [sales, menu] # gives Main the tools `ask_sales` and `ask_menu`

tools:
  propose_campaign: {function: campaigns.propose}

automations:
  propose:
    when:
      event: stock.stock_low
      rules: [{field: level, op: eq, value: critical}]
    task:
      prompt: >-
        An ingredient is running out. Ask Sales what sells and Menu which dishes need it.
        Then propose one campaign for a dish that does not need it.
      allow: [ask_sales, ask_menu, propose_campaign] # the model is offered these tools and no others
