"""The model client, judge questions and built-in evaluators."""
