"""Whether training carries over to other games."""
