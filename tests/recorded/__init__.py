"""What earlier versions left in Temporal and the store. Each folder under `versions/` must keep working."""
