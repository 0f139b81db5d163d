description: Reads the metrics.
instructions: You help to diagnose incidents. Report what you see in two sentences at most, and do not guess.

tools:
  error_rate: {function: evidence.error_rate}

automations:
  diagnose:
    when: {event: monitor.alert_fired}
    task:
      prompt: How badly is this service failing, and since when?
      allow: [error_rate]
