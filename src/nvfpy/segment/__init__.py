"""Cuts the graph into stages, and gives each one iteration space."""
