"""The launch path against the stand-in driver. tests/runtime/test_standin.py runs these in a process of their own."""

import gc
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import ml_dtypes
import numpy as np
import pytest
from product_kit import matrix
from schedule_kit import CASES, flipped, scheduled

import nvfpy as nv
from nvfpy import nvfuser
from nvfpy.runtime import device as devices
from nvfpy.runtime import memory, semaphores
from standin.driver import DEFAULT_STREAM
from standin.libraries import Described, Lender, make_cupy

X = np.arange(8 * 40, dtype=np.float32).reshape(8, 40) / 8
equal = np.testing.assert_array_equal


@nv.jit
def axpy(x, y, a=2.0):
    return a * x + y


@nv.jit
def bump(x, y):
    x += y
    return x


@pytest.fixture(scope="module")
def cupy_modules():
    return []


@pytest.fixture
def cupy(driver, cupy_modules, monkeypatch):
    cupy_modules[:] = cupy_modules or [make_cupy(driver)]
    monkeypatch.setitem(sys.modules, "cupy", cupy_modules[0])
    return cupy_modules[0]


def test_numpy_arrays_go_to_the_gpu_and_back_in_their_layouts(driver):
    x, y = X[::-1, 1:-2:2], X[:, 3:22]
    equal(axpy(x, y, 0.5), 0.5 * x + y)
    assert len(driver.calls("launch")) == 1
    gc.collect()
    assert {entry[1] for entry in driver.calls("allocate")} == {entry[1] for entry in driver.calls("free")}


def test_tensor_maps_follow_the_arrays_of_each_call():
    product = nv.jit(lambda a, b: a[:, 8:] @ b)
    arrays = [
        (nv.to_device(matrix(32, 40, np.float16, seed=n)), nv.to_device(matrix(32, 16, np.float16))) for n in (0, 1)
    ]
    assert "TensorMap" in product.lower(*arrays[0]).kernels[0].source
    for seed, (a, b) in enumerate(arrays):
        expected = matrix(32, 40, np.float16, seed=seed)[:, 8:] @ matrix(32, 16, np.float16)
        equal(np.asarray(product(a, b)), expected)


def test_a_host_update_changes_only_its_own_elements():
    got, want = X.copy(), X.copy()
    view = got[:, ::3]
    assert bump(view, X[:, :14]) is view
    want[:, ::3] += X[:, :14]
    equal(got, want)


def test_overlapping_host_arguments_share_memory_on_the_gpu():
    got, want = X.ravel().copy(), X.ravel().copy()
    bump(got[1:], got[:-1])
    want[1:] += want[:-1].copy()
    equal(got, want)


@pytest.mark.parametrize("dtype", [np.bool_, np.int8, np.uint64, np.float16, ml_dtypes.bfloat16, np.complex64])
def test_scalars_of_each_width_arrive(dtype):
    f = nv.jit(lambda x, s, t: (nv.where(x > 9, s, t), x))
    for value in (1, 0):
        got, _ = f(X, dtype(value), np.array(1 - value, dtype))
        equal(got, np.where(X > 9, dtype(value), dtype(1 - value)), strict=True)


def test_a_warm_call_only_launches(driver, cupy):
    x = cupy.asarray(X)
    axpy(x, x, 1.0)
    driver.log.clear()
    before = nv.stats()
    result = axpy(x, x, 3.0)
    assert [entry[0] for entry in driver.log] == ["launch"]
    assert (nv.stats().launches, nv.stats().traces) == (before.launches + 1, before.traces)
    assert type(result) is cupy.ndarray
    equal(result.get(), 4 * X)


def test_a_warm_call_uses_the_current_stream(driver, cupy):
    x = cupy.asarray(X)
    axpy(x, x)
    for stream in (5, 6):
        with cupy.stream(stream):
            axpy(x, x)
    assert [entry[1] for entry in driver.calls("launch")] == [DEFAULT_STREAM, 5, 6]


def test_threads_have_no_context_and_share_no_parameters(cupy):
    f = nv.jit(lambda x, a: x * a)
    x = cupy.asarray(X)
    before = nv.stats().traces
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda a: f(x, float(a)), range(64)))
    assert nv.stats().traces == before + 1
    for a, result in enumerate(results):
        equal(result.get(), X * a)


def test_the_second_device_gets_its_own_module_and_the_callers_context_comes_back(driver, cupy):
    f = nv.jit(lambda x: x * x - 1)
    with devices.device_at(0).current():
        for index in (0, 1, 1):
            result = f(cupy.asarray(X, device=index))
            assert (result.data.device_id, driver.current_device) == (index, 0)
            equal(result.get(), X * X - 1)
    assert driver.calls("load") == [("load", 0), ("load", 1)]
    equal(nv.jit(lambda x: -x, device="cuda:1")(X), -X)
    assert driver.calls("launch")[-1][2] == 1


def test_wrong_devices_are_named(cupy):
    with pytest.raises(nv.Error, match="x is on cuda:0 but y is on cuda:1"):
        axpy(cupy.asarray(X), cupy.asarray(X, device=1))
    with pytest.raises(nv.Error, match="x is on cuda:0, but the device asked for is cuda:1"):
        nv.jit(lambda x: -x, device="cuda:1")(cupy.asarray(X))
    with pytest.raises(nv.Error, match="no GPU cuda:7; this process sees 2"):
        nv.jit(lambda x: -x, device="cuda:7")(X)


def test_results_belong_to_the_first_gpu_argument(driver, cupy):
    with cupy.stream(9):
        result = axpy(X, cupy.asarray(X))
        assert type(result) is cupy.ndarray
        driver.log.clear()
        mixed = axpy(cupy.asarray(X), nv.to_device(X))
    steps = driver.calls("order", "launch")
    assert [step[:3] for step in steps] == [("order", 1, 9), ("launch", 9, 0), ("order", 9, 1)]
    equal(result.get(), 3 * X)
    equal(mixed.get(), 3 * X)


def test_state_in_an_object_stays_on_the_gpu(driver, cupy):
    class Average:
        level, count = None, 0

        @nv.jit
        def feed(self, x):
            self.count += 1
            self.level = x * 1 if self.level is None else self.level + x * self.count

    average, x = Average(), cupy.asarray(X)
    driver.log.clear()
    for _ in range(5):
        average.feed(x)
    assert type(average.level) is cupy.ndarray and not driver.calls("upload", "download")
    equal(average.level.get(), 15 * X)


def test_numpy_constants_are_uploaded_once(driver, cupy):
    f = nv.jit(lambda x: x + np.array([*range(40)], np.float32))
    x = cupy.asarray(X)
    for _ in range(3):
        equal(f(x).get(), X + np.arange(40))
    assert len(driver.calls("upload")) == 1


def test_gpu_arrays_can_be_simulated(cupy):
    x = cupy.asarray(X)
    doubled = nv.jit(lambda x: (bump(x, 1.0), x * 2)[1], device="sim")(x)
    equal(doubled.get(), 2 * X + 2)
    equal(axpy.lower(x, x).simulate(x, x).outputs[0], 3 * X + 3)
    bump.lower(x, X).simulate(x, X)
    equal(x.get(), 2 * X + 1)


def test_a_captured_call_replays(driver, cupy):
    f = nv.jit(lambda x: nv.cumulative_sum(x - nv.max(x)))
    values = np.arange(100_000, dtype=np.int64) % 7
    x = cupy.asarray(values)
    driver.captured[3] = graph = []
    with cupy.stream(3):
        result = f(x)
    del driver.captured[3]
    for _ in range(2):
        x.host()[...] = values = values * 2
        for work in graph:
            work()
        equal(result.get(), np.cumsum(values - values.max()))


def test_what_cannot_be_captured_is_refused(driver, cupy):
    x = cupy.asarray(X)
    draw = nv.jit(lambda x: nv.rand_like(x))
    draw(x)
    driver.captured[3] = graph = []
    with cupy.stream(3):
        with pytest.raises(nv.Error, match="every replay would draw the same"):
            draw(x)
        with pytest.raises(nv.Error, match=r"scenarios.py.* depends on the data.* cannot be captured"):
            nv.jit(lambda x: x[x > 0])(x)
        with pytest.raises(nv.Error, match=r"host arrays .* cannot be captured"):
            axpy(x, X)
    del driver.captured[3]
    assert not graph


@pytest.mark.parametrize("has_room", [True, False])
@pytest.mark.parametrize("case", ["last block", "in turn", "grid barrier"])
def test_streams_and_graphs_never_share_semaphores(driver, cupy, case, has_room, monkeypatch):
    if not has_room:
        monkeypatch.setattr(semaphores, "_RESERVE_BYTES", 0)
    function, values, schedule = CASES[case]
    f, x = scheduled(function, schedule), cupy.asarray(values)
    for stream in (21, 21, 22):
        with cupy.stream(stream):
            equal(f(x).get(), function(np, values))
    assert len(driver.calls("zero")) <= 2
    driver.captured[21] = graph = []
    with cupy.stream(21):
        results = f(x), f(x)
    del driver.captured[21]
    first, again, second, *captured = (entry[3]["semaphore"] for entry in driver.calls("launch"))
    assert first == again and len({first, second, *captured}) == 4
    assert len(graph) == (2 if has_room else 4)  # The reserve spares each launch a memset.
    for address in () if has_room else captured:
        driver.rest_of(address)[:] = 1  # The graph's pool may have lent it out between replays.
    for work in graph * 2:
        work()
    for result in results:
        equal(result.get(), function(np, values))


def test_an_instrumented_kernel_is_read_back_and_never_captured(driver, cupy, capsys):
    function, values, schedule = CASES["walk"]
    f, x = scheduled(function, lambda s: (schedule(s), s.instrument("loops"))), cupy.asarray(values)
    with cupy.stream(4):
        f(x)
        assert [entry[0] for entry in driver.log[-4:]] == ["zero", "launch", "download", "synchronize"]
        printed = capsys.readouterr()
        assert (printed.out + printed.err).count("nvfpy_") == 1
        driver.captured[4] = []
        with pytest.raises(nv.Error, match="instrumented"):
            f(x)
    del driver.captured[4]


def test_a_kernel_may_ask_for_more_than_48_kb_of_shared_memory():
    def one_large_tile(s):
        (strips, down), (steps, across) = (s.split(axis, 16) for axis in s.axes)
        s.bind(strips, "block")
        s.bind(down, "thread")
        s.bind(across, "thread")
        s.unroll(steps)
        s.stage(s.loads[0], "shared")

    values = np.arange(512 * 32, dtype=np.float64).reshape(512, 32)
    f = scheduled(flipped, one_large_tile)
    assert f.lower(values).kernels[0].code.interface.shared_bytes > 48 << 10
    equal(f(values), flipped(np, values))


def test_temporaries_go_after_their_last_use(driver):
    def rounds(x):
        for _ in range(6):
            x = x - nv.max(x, axis=0) + nv.max(x, axis=1, keepdims=True)
        return x

    values = np.random.default_rng(0).integers(0, 9, (300, 200))
    x = nv.to_device(values)
    driver.log.clear()
    result = nv.jit(rounds)(x)
    live = np.cumsum([1 if entry[0] == "allocate" else -1 for entry in driver.calls("allocate", "free")])
    assert live[-1] == 1 and live.max() < len(driver.calls("allocate"))
    equal(np.asarray(result), nv.jit(rounds, device="sim")(values))


@pytest.mark.parametrize("library", ["numpy", "cupy"])
def test_the_call_after_out_of_memory_works(driver, cupy, monkeypatch, library):
    x = X if library == "numpy" else cupy.asarray(X)
    with monkeypatch.context() as patch:
        patch.setattr(driver, "capacity", 0)
        with pytest.raises(MemoryError, match="out of memory") as caught:
            axpy(x, x)
    assert isinstance(caught.value, nv.Error)
    result = axpy(x, x)
    equal(result if library == "numpy" else result.get(), 3 * X)


def test_own_arrays_stay_on_the_gpu(driver):
    x = nv.to_device(X.T)
    driver.log.clear()
    y = axpy(x, x)
    row = nv.jit(lambda y: y[3, ::-1])(y)
    assert bump(row, 1.0) is row
    assert not driver.calls("synchronize", "upload", "download")
    assert (y.shape, y.dtype, y.device, y.ndim, y.size) == ((40, 8), np.float32, "cuda:0", 2, 320)
    want = 3 * X.T
    want[3] += 1
    equal(np.asarray(y), want)
    equal(np.asarray(nv.to_device(y, "cuda:1")), want)


def test_dlpack_arrays_are_ordered_and_held_until_the_work_ends(driver, cupy):
    x = Lender(cupy.asarray(X))
    returned = threading.Event()
    weakref.finalize(x.array, returned.set)
    driver.idle.clear()
    result = axpy(x, x)
    assert set(x.streams) == {DEFAULT_STREAM}
    assert driver.log[-1] == ("order", DEFAULT_STREAM, Lender.CONSUMER_STREAM)
    assert not driver.calls("synchronize")
    equal(result.get(), 3 * X)
    with pytest.raises(nv.Error, match="read-only"):
        bump(x, 1.0)
    del x
    gc.collect()
    assert not returned.is_set()
    driver.captured[3] = []  # Another thread's capture, which the wait for the kernels must leave alone.
    driver.idle.set()
    assert returned.wait(30)
    del driver.captured[3]


def lent_and_dropped(driver):
    address = nv.to_device(X).__cuda_array_interface__["data"][0]
    driver.log.clear()
    return address


@pytest.mark.parametrize("shortage", ["too much is waiting", "no room"])
def test_lent_memory_is_freed_after_the_work_of_all_streams(driver, monkeypatch, shortage):
    address = lent_and_dropped(driver)
    if shortage == "no room":
        monkeypatch.setattr(driver, "capacity", driver.bytes_in_use)
    else:
        monkeypatch.setattr(memory, "MAX_RETURNED_BYTES", X.nbytes - 1)
    nv.to_device(X[:0])
    steps = driver.calls("order", "free")
    assert steps[0] == ("order", "all", DEFAULT_STREAM) and ("free", address) in steps


def test_lent_memory_waits_out_a_capture_and_is_never_lost(driver, monkeypatch):
    address = lent_and_dropped(driver)
    driver.captured[3] = []
    nv.to_device(X)
    assert not driver.calls("break captures")
    monkeypatch.setattr(memory, "MAX_RETURNED_BYTES", 0)
    nv.to_device(X)
    assert driver.calls("break captures") and address in driver.allocations
    del driver.captured[3]
    nv.to_device(X)
    assert ("free", address) in driver.log


def test_the_array_interface_exports_types_that_numpy_knows():
    dtypes = (ml_dtypes.bfloat16, ml_dtypes.float8_e5m2, np.float16, np.bool_)
    exported = [nv.to_device(X.astype(dtype)).__cuda_array_interface__["typestr"] for dtype in dtypes]
    assert exported == ["<V2", "<V1", "<f2", "|b1"]


@pytest.mark.parametrize("dtype", [ml_dtypes.bfloat16, ml_dtypes.float8_e5m2])
def test_narrow_floats_arrive_through_the_array_interface(cupy, dtype):
    x = X.astype(dtype)
    equal(np.asarray(nv.jit(lambda x: -x)(Described(cupy.asarray(x)))), -x, strict=True)


def test_an_interface_on_one_instance_does_not_make_its_type_an_array(cupy):
    x = cupy.asarray(X)
    offered = SimpleNamespace(__cuda_array_interface__=Described(x).__cuda_array_interface__)
    scaled, settings = nv.jit(lambda x, settings: x * settings.scale), SimpleNamespace(scale=3)
    for _ in range(3):
        equal(np.asarray(scaled(offered, settings)), 3 * X)


def test_the_array_interface_orders_both_ways(driver, cupy):
    x = Described(cupy.asarray(X), stream=12)
    bump(x, 1.0)
    driver.log.clear()
    assert bump(x, 1.0) is x
    assert [step[:3] for step in driver.log] == [("order", 12, 1), ("launch", 1, 0), ("order", 1, 12)]
    equal(x.array.get(), X + 2)
    equal(np.asarray(axpy(Described(cupy.asarray(X, device=1)), 1.0)), 2 * X + 1)
    with pytest.raises(nv.Error, match="read-only"):
        bump(Described(x.array, read_only=True), 1.0)


def test_the_nvfuser_profiler_times_each_launch():
    with nvfuser.FusionDefinition() as fd:
        x = fd.define_tensor([-1, -1])
        fd.add_output(fd.ops.sum(fd.ops.segment_set(fd.ops.neg(x)), dims=[1]))
    with nvfuser.PythonProfiler() as profiler:
        fd.execute([X])
    profile = profiler.profile
    assert [(each.device, each.time_ms) for each in profile.kernel_profiles] == [(0, 2), (0, 2)]
    assert profile.kernel_time_ms == profile.cuda_evt_time_ms == 4
    first = profile.kernel_profiles[0]
    assert first.effective_bandwidth_gbs == pytest.approx(2 * X.nbytes / 2e-3 / 1e9)
    assert first.percentage_peak_bandwidth == pytest.approx(100 * first.effective_bandwidth_gbs / 3352)


def test_many_tensors_go_in_tables():
    xs = [np.full(5 + k, k, np.float32) for k in range(40)]
    results = nv.jit(lambda xs, a: [x * a for x in xs])(xs, 1.5)
    for got, x in zip(results, xs, strict=True):
        equal(got, x * 1.5)


def test_a_pipeline_without_a_needed_pass_warns():
    with pytest.warns(RuntimeWarning, match="lacks war_sync"):
        nv.jit(lambda x: x + 1, passes=nv.passes.default().without("war_sync"))(X)


def test_lower_plans_for_the_gpu_present(driver):
    assert "sm_90" in axpy.lower(X, X).explain()
    assert not driver.calls("load", "launch")


def diffuse(x, steps):
    for step in range(steps):
        x = 0.5 * (np.roll(x, 1) + x) + step
        if x[0] > 3:
            while x.sum() > 50:
                x = np.sort(x) / 2
    return x


@pytest.fixture
def repeated(tune):
    tune("loops", max_stages=0, direct_launches=4, nodes_per_turn=4)


def shifting(x, steps):
    for step in range(steps):
        x = np.roll(x, 1) + step
    return x


@pytest.mark.usefixtures("repeated")
@pytest.mark.parametrize(("function", "steps"), [(shifting, 3), (shifting, 8), (shifting, 11), (diffuse, 7)])
def test_a_long_loop_is_one_graph(driver, cupy, function, steps):
    np.testing.assert_allclose(nv.jit(function)(cupy.asarray(X[0]), steps).get(), function(X[0], steps), rtol=1e-6)
    assert len(driver.calls("launch graph")) == (steps > 4)
    assert not driver.streams and not driver.captured


@pytest.mark.usefixtures("repeated")
def test_a_graph_serves_only_its_own_addresses_and_numbers(driver, cupy, monkeypatch):
    @nv.jit
    def add(x, amount):
        for _ in range(40):
            x[:] = np.abs(x) + amount

    allocations = {}
    monkeypatch.setattr(cupy.cuda, "alloc", lambda size, new=cupy.cuda.alloc: allocations.setdefault(size, new(size)))
    first, second = cupy.asarray(X[0]), cupy.asarray(X[0])
    for x, amount in ((first, 1.0), (first, 1.0), (second, 1.0), (first, 2.0)):
        add(x, amount)
    equal(first.get(), X[0] + 160)
    equal(second.get(), X[0] + 40)
    assert len(driver.calls("instantiate")) == 3


@pytest.mark.usefixtures("repeated")
def test_a_loop_joins_the_callers_capture(driver, cupy):
    x = cupy.asarray(X[0])
    driver.captured[3] = graph = []
    with cupy.stream(3):
        result = nv.jit(diffuse)(x, 7)
    del driver.captured[3]
    for row in X[1:3]:
        x.host()[...] = row
        for work in graph:
            work()
        np.testing.assert_allclose(result.get(), diffuse(row, 7), rtol=1e-6)


def test_a_result_of_run_time_length(driver, cupy):
    positive = nv.jit(lambda x: x[x > 3])
    equal(positive(cupy.asarray(X)).get(), X[X > 3])
    equal(np.asarray(positive(nv.to_device(X))), X[X > 3])
    equal(positive(X), X[X > 3])
