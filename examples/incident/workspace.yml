name: incident

members:
  ada: {role: admin}
  oncall: {role: approver, notify: {kind: webhook, url_env: ONCALL_URL}}

records:
  rollback:
    fields:
      service: {type: text, required: true}
      version: {type: text, required: true}

models:
  # No real model: `scripted` plays back the replies below, which fit an alert about `checkout`.
  default:
    provider: scripted
    replies:
      logs:
        - call: [{tool: recent_errors, args: {service: checkout}}]
        - say: Nearly every error is a KeyError on `currency`, starting at 14:02.
      metrics:
        - call: [{tool: error_rate, args: {service: checkout}}]
        - say: Errors rose from 0.2% to 31% at 14:02.
      deploys:
        - call: [{tool: recent_deploys, args: {service: checkout}}]
        - say: v42 went out at 14:01. v41 was the version before it.
      commander:
        - call: [{tool: roll_back, args: {service: checkout, version: v41}}]
        - say: Checkout has failed 31% of requests since v42 went out. I have asked to roll back to v41.
        - say: On-call has decided on the rollback. The flow's page shows how it went.
