"""Test AI agents the way pytest tests code."""
