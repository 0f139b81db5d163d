"""The `Flow` workflow. It sequences what `core.flow` decides, and decides nothing itself."""
