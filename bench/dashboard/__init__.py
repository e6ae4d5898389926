"""Turns result files into a page, and into the tables of the docs."""
