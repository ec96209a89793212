"""Looking inside a compile: dumps and bisection."""

__all__: list[str] = []
