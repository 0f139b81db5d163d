"""Copilot: a model that drafts chains in a scratch copy of the workspace, and explains flows."""

DEFAULT_CREDITS = 200
USUAL_QUESTION = "What happened in this flow, and is anything wrong?"
