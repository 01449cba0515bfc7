"""Reading what was played or written elsewhere."""
