"""Scheduling: the verbs, the heuristics that use them, and the first kernel IR that a schedule stands for."""
