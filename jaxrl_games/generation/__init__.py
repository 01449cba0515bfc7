"""Running the model: the sampler, log-probabilities, and the key-value cache that shared prefixes fill once."""
