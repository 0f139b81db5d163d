description: Takes alerts from the monitoring system.

events:
  alert_fired:
    description: A service is unhealthy.
    dedupe_hours: 1
    fields:
      service: {type: text, required: true}
      summary: {type: text, required: true}

automations:
  intake:
    when:
      webhook: {scheme: bearer, secret_env: ALERTS_TOKEN}
      rules: [{field: status, op: eq, value: firing}]
    action: alerts.announce
