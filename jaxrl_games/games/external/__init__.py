"""Games that are not in JAX: a Python class, a TextArena game or an OpenEnv server. They exchange plain text."""
