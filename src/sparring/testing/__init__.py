"""The conformance suite, for the author of a `Target`. docs/targets.md describes the agent that it expects."""

from sparring.testing.invariants import log_problems
from sparring.testing.suite import conformance

__all__ = ["conformance", "log_problems"]
