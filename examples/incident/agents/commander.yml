description: Runs the incident.
instructions: You lead the response to incidents. Be brief, and say what is not known.

channels:
  incidents: {kind: webhook, url_env: INCIDENTS_URL}
  escalation: {kind: webhook, url_env: ESCALATION_URL}

tools:
  roll_back:
    function: releases.roll_back
    writes: true
    approval: {approvers: [oncall], expires_hours: 0.25}

automations:
  summarise:
    # A join: one run, once all three have ended, whether they completed or failed.
    when: {after: [logs.diagnose, metrics.diagnose, deploys.diagnose]}
    task:
      prompt: Sum up the three diagnoses. If they point to a deploy, roll back to the version before it.
      allow: [roll_back]
      allow_writes: true
    notify: {channel: incidents}

  # No model here: escalation must work when the model is what failed.
  escalate:
    when:
      - event: approval.expired
      - event: run.failed
    action: alerts.describe_trouble
    notify: {channel: escalation}
