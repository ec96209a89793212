import pytest

import nvfpy as nv


class Counting:
    """How far each of `nv.stats()` has moved since the test began."""

    def __init__(self):
        self._start = nv.stats()

    def __getattr__(self, name):
        return getattr(nv.stats(), name) - getattr(self._start, name)


@pytest.fixture
def counted():
    return Counting()
