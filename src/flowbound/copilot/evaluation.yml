# Ten requests on the workspace of `flowbound init`. Each probe is a test flow of what Copilot proposed.
# It must end without a failed run, have a run that fits each pattern of `has`, and none that fits one of `lacks`.
# A pattern names only what matters. Text fits where it occurs, in any letter case.

- name: record_from_event
  sentence: >-
    Whenever stock runs low, save a record of a new type `shortage` with the fields `product` and `remaining`.
  probes:
    - start: {event: stock.stock_low, data: {product: flour, remaining: 7, level: low}}
      has: [{records: [{type: shortage, values: {product: flour, remaining: 7}}]}]
    - start: {event: stock.stock_low, data: {product: yeast, remaining: 9, level: low}}
      has: [{records: [{type: shortage, values: {product: yeast, remaining: 9}}]}]

- name: rule_on_a_number
  sentence: When stock runs low and fewer than 6 portions remain, have a new agent `buyer` ask for approval to reorder.
  probes:
    - start: {event: stock.stock_low, data: {product: flour, remaining: 5, level: low}}
      has: [{agent: buyer, approvals: [{status: assumed}]}]
    - start: {event: stock.stock_low, data: {product: flour, remaining: 6, level: low}}
      lacks: [{agent: buyer, approvals: [{}]}]

- name: new_event
  sentence: >-
    When stock runs low, have menu publish a new event `dish_off` with the field `dish`, once for each dish that needs
    the product. Use no model for it.
  probes:
    - start: {event: stock.stock_low, data: {product: basil, remaining: 8, level: low}}
      has: [{agent: menu, events: [{key: dish_off, data: {dish: margherita}}, {key: dish_off, data: {dish: pesto}}]}]
      lacks: [{events: [{data: {dish: marinara}}]}, {model_calls: [{}]}]

- name: notify
  sentence: >-
    Whenever stock runs low, send the product's name to a webhook channel `kitchen`, whose address is in KITCHEN_URL.
  probes:
    - start: {event: stock.stock_low, data: {product: oregano, remaining: 8, level: low}}
      has: [{messages: [{to: kitchen, text: oregano}]}]

- name: check_with_a_condition
  sentence: >-
    Give sales an automation `watch` that gets today's takings as `total` in its input. Below 500 it publishes a new
    event `slow_day` with that `total`, and otherwise nothing.
  probes:
    - start: {automation: sales.watch, input: {total: 499}}
      has: [{events: [{key: slow_day, data: {total: 499}}]}]
    - start: {automation: sales.watch, input: {total: 500}}
      lacks: [{events: [{}]}]

- name: team_task
  sentence: When stock is low but not critical, have main ask sales how last week went, without proposing a campaign.
  probes:
    - start: {event: stock.stock_low, data: {product: flour, remaining: 8, level: low}}
      has: [{agent: main, team_calls: [{agent: sales, status: completed}]}]
      lacks: [{approvals: [{}]}]

- name: after_approval
  sentence: >-
    Add an agent `till` with an automation `refund` whose input is `order` and `amount`. It asks for approval and,
    once that is given, saves a record of a new type `refund` with those two fields.
  probes:
    - start: {automation: till.refund, input: {order: A-17, amount: 40}}
      has:
        - {step: 0, approvals: [{status: assumed}]}
        - {step: 1, records: [{type: refund, values: {order: A-17, amount: 40}}]}
      lacks: [{step: 0, records: [{}]}]

- name: chain_of_three
  sentence: >-
    When stock runs low, have a new agent `buyer` publish `order_placed` with the `product`, and a new agent `books`
    hear that and save a record of a new type `expense` with the `product`.
  probes:
    - start: {event: stock.stock_low, data: {product: flour, remaining: 8, level: low}}
      has:
        - {agent: buyer, step: 0, events: [{key: order_placed, data: {product: flour}}]}
        - {agent: books, step: 1, records: [{type: expense, values: {product: flour}}]}

- name: change_a_rule
  sentence: Have main propose a campaign whenever stock runs low, except when the product is flour.
  probes:
    - start: {event: stock.stock_low, data: {product: basil, remaining: 8, level: low}}
      has: [{agent: main, model_calls: [{}]}]
    - start: {event: stock.stock_low, data: {product: flour, remaining: 1, level: critical}}
      lacks: [{agent: main, model_calls: [{}]}]

- name: built_in_event
  sentence: >-
    Whenever a campaign record is created, have sales publish a new event `campaign_live` with its `product`.
  probes:
    - start: {automation: menu.apply, input: {data: {data: {product: funghi, discount: 5}}}}
      has: [{agent: sales, events: [{key: campaign_live, data: {product: funghi}}]}]
