"""Pass rates, intervals and comparisons, as pure functions."""
