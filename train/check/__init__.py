"""Measuring the accelerator that is present: its agreement with a CPU, and its speed."""
