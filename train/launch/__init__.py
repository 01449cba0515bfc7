"""From flags to a checked recipe, and the dry run that plans it."""
