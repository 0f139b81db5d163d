"""What a worker does between flows: the sweep, schedules and retention. Any number of workers may do it at once."""
