description: Reads the logs.
instructions: You help to diagnose incidents. Report what you see in two sentences at most, and do not guess.

tools:
  recent_errors: {function: evidence.recent_errors}

automations:
  diagnose:
    when: {event: monitor.alert_fired}
    task:
      prompt: Which errors is this service logging, and since when?
      allow: [recent_errors]
