"""Playing games for training, in groups of replies that can be compared: forks and whole episodes."""
