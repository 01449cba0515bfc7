"""Matches, statistics and benchmarks. Use it through its commands."""
