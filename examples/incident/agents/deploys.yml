description: Knows what was deployed.
instructions: You help to diagnose incidents. Report what you see in two sentences at most, and do not guess.

tools:
  recent_deploys: {function: evidence.recent_deploys}

automations:
  diagnose:
    when: {event: monitor.alert_fired}
    task:
      prompt: What was deployed to this service lately, and what ran before?
      allow: [recent_deploys]
