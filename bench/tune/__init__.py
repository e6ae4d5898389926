"""Searches the knobs of each kernel."""
