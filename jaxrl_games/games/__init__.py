"""Each game as a language model meets it. `registry.py` lists them, and is where a new one is added."""
