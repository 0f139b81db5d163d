description: Keeps the stock.
automations:
  reserve:
    when: {event: desk.placed}
    action: shop.reserve
    concurrency: {limit: 1, key: data.lane}
    max_pending: 1000
    credits: 1
  recount:
    when: {event: desk.wanted}
    action: shop.recount
    max_pending: 1000
  pack:
    when: {event: desk.piece}
    action: shop.pack
    quick: true
    concurrency: 50
    max_pending: 1000
    credits: 1
  apply:
    when: {event: approval.decided, rules: [{field: key, op: eq, value: restock}]}
    action: shop.apply
    quick: true
    max_pending: 1000
