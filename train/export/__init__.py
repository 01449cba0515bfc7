"""Exporting a checkpoint for transformers, PEFT and vLLM."""
