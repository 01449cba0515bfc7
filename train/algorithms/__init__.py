"""The learning itself. Start at `grpo.py`; `protocols.py` says what the loop asks of a trainer."""
