"""Data sets: building them, and feeding their positions or chats to training."""
