import pytest
from ir_kit import kernel

from nvfpy.errors import ScheduleError
from nvfpy.passes.validate import validate


def test_a_kernel_at_every_limit_is_left_as_it_is():
    legal = kernel(threads=1024, blocks=8, cluster=8, resident_blocks=2)
    assert validate(legal) is legal


@pytest.mark.parametrize(
    ("launch", "message"),
    [
        ({"threads": 1025}, "at most 1024"),
        ({"threads": 0}, "0 threads"),
        ({"cluster": 16}, "sm_90 allows 8"),
        ({"cluster": 2, "arch": "sm_80"}, "sm_80 allows 1"),
        ({"threads": 512, "resident_blocks": 5}, "at most 4 can"),
    ],
)
def test_a_launch_past_a_limit_is_refused_with_the_limit(launch, message):
    with pytest.raises(ScheduleError, match=message):
        validate(kernel(**launch))
