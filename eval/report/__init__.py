"""One HTML page for an evaluation or a run, which needs nothing but a browser."""
