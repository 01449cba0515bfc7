"""How many games a command plays. It imports no JAX, so that a wrong flag is refused at once."""

USUAL_GAMES = 100
MOST_GAMES = 10_000_000  # every game's results are held in memory
