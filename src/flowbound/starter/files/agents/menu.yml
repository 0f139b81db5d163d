# yaml-language-server: $schema=../.flowbound/schemas/agent.json
#
# Menu answers Main's questions, and applies a campaign once a person has approved it.
description: Knows the dishes and what goes into them.
instructions: You keep the menu of a pizza shop. Look it up, and answer in one or two sentences.

tools:
  dishes_with: {function: menu.dishes_with}

automations:
  apply:
    when:
      event: approval.decided # built in
      rules: [{field: key, op: eq, value: campaign}, {field: approved, op: eq, value: true}]
    action: campaigns.apply
