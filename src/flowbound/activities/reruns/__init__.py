"""What the steps of a retry or a replay do differently from those of any other flow."""
