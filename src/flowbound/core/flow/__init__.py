"""One flow as a state machine. `machine` is the way in; the other modules each hold one group of its rules."""
