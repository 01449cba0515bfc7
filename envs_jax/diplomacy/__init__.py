"""Diplomacy on the standard map."""
