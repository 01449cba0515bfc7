"""What every command stands on: errors, flags, files, platforms, seeds, and the names of policies and games."""
