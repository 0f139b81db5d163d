# yaml-language-server: $schema=../.flowbound/schemas/agent.json
description: Runs the tests.
instructions: |
  You are the tester. Run `python3 -B check_prices.py` in shop/, and tell the member who asked how it went.
files: read
shell: true   # each command waits for approval
