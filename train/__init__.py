"""Advantages, losses, the training loop, recipes and export. Use it through its commands, or `train.api`."""
