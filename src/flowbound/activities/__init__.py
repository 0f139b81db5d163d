"""All that a flow does to the world. `registry` names the activities; `ledger` makes each step count once."""
