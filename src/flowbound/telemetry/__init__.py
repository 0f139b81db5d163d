"""What a worker tells those who operate it: health, metrics and traces.

Metrics and traces are taken from activities as they pass, so workflow code and its histories know nothing of them.
"""
