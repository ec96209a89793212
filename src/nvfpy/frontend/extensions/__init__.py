"""Random numbers, and users' own functions and reductions."""

__all__: list[str] = []
