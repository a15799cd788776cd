"""A customer support agent for a small shop."""
