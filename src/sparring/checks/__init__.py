"""Matchers and assertions, as pure functions over facts and values."""
