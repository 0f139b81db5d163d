"""AI agents that work together unattended, inside limits they cannot outrun."""
