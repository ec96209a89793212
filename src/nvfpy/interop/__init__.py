"""Adapters for other front ends. Importing one imports its library; nothing else in nvfpy does."""
