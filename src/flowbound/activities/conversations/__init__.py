"""Turns that belong to no automation: in a space, with a customer, or handed over by another agent."""
