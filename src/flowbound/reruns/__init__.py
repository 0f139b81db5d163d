"""Going back to a past flow: retrying one of its runs, and replaying it against the draft."""
