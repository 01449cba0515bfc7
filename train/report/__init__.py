"""A run's closing evaluation and its HTML report."""
