"""The event log, the facts derived from it, results and verdicts."""
