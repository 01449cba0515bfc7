"""Other implementations of the games, to compare results and speed with."""
