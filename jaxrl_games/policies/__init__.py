"""Whatever can play: loading bots, models and endpoints, and asking each of them for its moves."""
