"""The shapes of workspace files."""
