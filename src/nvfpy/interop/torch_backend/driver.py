"""The way from a graph that Dynamo captured to the functions that run its forward and backward."""

import gc
import logging
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch._dynamo.backends.common import aot_autograd
from torch.autograd import forward_ad
from torch.fx import Graph, GraphModule

from nvfpy.errors import ArgumentError
from nvfpy.interop.torch_backend import meta
from nvfpy.interop.torch_backend.attention import mend_attention_masks
from nvfpy.interop.torch_backend.convolutions import restate_convolutions
from nvfpy.interop.torch_backend.decompositions import decompositions
from nvfpy.interop.torch_backend.eager import RunInEager
from nvfpy.interop.torch_backend.epilogues import fuse_epilogues
from nvfpy.interop.torch_backend.host import host_function
from nvfpy.interop.torch_backend.kinds import Kind, fusing_device, gpus_of, is_simulating
from nvfpy.interop.torch_backend.layouts import skip_copies
from nvfpy.interop.torch_backend.overlap import refuse_merged_arguments, refusing_overlap
from nvfpy.interop.torch_backend.padding import pad_matrix_products
from nvfpy.interop.torch_backend.partition import partition
from nvfpy.interop.torch_backend.precompile import precompile
from nvfpy.interop.torch_backend.reuse import free_early, mark_saved_values, reuse_memory, sparing_retained_graphs
from nvfpy.interop.torch_backend.rewrites import (
    expand_last,
    share_repeated_work,
    skip_one_hot_sums,
    skip_true_conditions,
)
from nvfpy.interop.torch_backend.saved_values import split
from nvfpy.interop.torch_backend.view_updates import mend_view_updates, refusals_run_in_eager, refuse_lossy_updates

log = logging.getLogger("nvfpy.torch")

_MODES = ("default", "reduce-overhead")
_OPTIONS = ("math", "static_shapes", "passes", "dump")


def backend(
    module: GraphModule, examples: list[Any], *, mode: str | None = None, options: dict[str, Any] | None = None
) -> Callable:
    """Compile for `torch.compile(model, backend="nvfpy")`. `options` are handed to `nv.jit`."""
    options = dict(options or {})
    _check(mode or "default", options)
    run = _compile_captured(module, examples, mode, options)
    subclassed = {position for position, example in enumerate(examples) if _is_subclassed(example)}
    if not subclassed:
        return run
    return lambda *given: run(*[x.as_subclass(torch.Tensor) if at in subclassed else x for at, x in enumerate(given)])


def _is_subclassed(example: Any) -> bool:
    """Dynamo has traced such a tensor's own arithmetic into the graph, which must therefore get a plain one."""
    kind = type(example)
    has_memory = issubclass(kind, torch.Tensor) and kind.__torch_dispatch__ is torch.Tensor.__torch_dispatch__
    return has_memory and kind not in (torch.Tensor, torch.nn.Parameter)


def _compile_captured(module: GraphModule, examples: list[Any], mode: str | None, options: dict[str, Any]) -> Callable:
    recorder = None
    if mode == "reduce-overhead":
        from nvfpy.interop.torch_backend.cuda_graphs import Recorder  # It imports much of Inductor.

        recorder = Recorder()

    def forward(module: GraphModule, examples: list[Any], is_inference: bool = False) -> Callable:
        refuse_merged_arguments(module.graph)
        if is_inference:
            _simplify(module.graph)
        run = _compile(module, options, is_recorded=recorder is not None)
        return refusing_overlap(
            recorder.forward(run, module, examples, is_inference) if recorder else run, module.graph
        )

    def backward(module: GraphModule, examples: list[Any]) -> Callable:
        with _collector_paused():
            run = _compile(module, options, is_recorded=recorder is not None)
        return recorder.backward(run, module, examples) if recorder else run

    compile_with_autograd = aot_autograd(
        fw_compiler=forward,
        bw_compiler=backward,
        inference_compiler=partial(forward, is_inference=True),
        partition_fn=_split,
        decompositions=decompositions(),
        keep_inference_input_mutations=True,
    )
    try:
        mend_view_updates(module)
        mend_attention_masks(module)
        with _collector_paused(), refusals_run_in_eager():
            compiled = compile_with_autograd(module, examples)
    except RunInEager as reason:
        log.warning("a graph runs in eager, because %s", reason)
        return module

    def call(*arguments: Any) -> Any:
        if forward_ad._current_level >= 0:  # The compiled graph would drop forward-mode tangents.
            return module(*arguments)
        try:
            return compiled(*arguments)
        except RunInEager:
            return module(*arguments)

    return call


def _reset() -> None:
    if trees := sys.modules.get("torch._inductor.cudagraph_trees"):
        trees.reset_cudagraph_trees()


backend.reset = _reset  # type: ignore[attr-defined]  # torch.compiler.reset() calls it.


def _check(mode: str, options: dict[str, Any]) -> None:
    if mode not in _MODES:
        raise ArgumentError(f"the nvfpy back end has no mode {mode!r}; use {' or '.join(map(repr, _MODES))}")
    if unknown := [name for name in options if name not in _OPTIONS]:
        raise ArgumentError(f"the nvfpy back end has no option {unknown[0]!r}; it takes {', '.join(_OPTIONS)}")


@contextmanager
def _collector_paused() -> Iterator[None]:
    """Tracing makes many long-lived objects. They trigger full collections, which are slow and free nothing."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _simplify(graph: Graph) -> None:
    refuse_lossy_updates(graph)
    device = fusing_device(graph)
    if len(gpus_of(graph)) <= 1:  # These need regions to restore strides, and each pass may fuse on another GPU.
        restate_convolutions(graph, device)
        expand_last(graph, device)
        skip_true_conditions(graph, device)
        skip_copies(graph, device)
    share_repeated_work(graph)
    skip_one_hot_sums(graph)
    pad_matrix_products(graph, device)


def _split(joint: GraphModule, *args: Any, **kwargs: Any) -> tuple[GraphModule, GraphModule]:
    _simplify(joint.graph)
    forward, backward = split(joint, *args, **kwargs)
    mark_saved_values(forward.graph, backward.graph)
    return forward, backward


def _compile(module: GraphModule, options: dict[str, Any], is_recorded: bool) -> Callable:
    device = fusing_device(module.graph)
    parts = partition(module.graph, device, fuses_draws=not is_recorded)  # Only torch's draws change between replays.
    options = options | {"device": "sim" if is_simulating() else str(device)}
    fuse_epilogues(parts, device, options)
    free_early(parts)
    reuse_memory(parts, device, options, may_overwrite_arguments=not is_recorded)
    run = sparing_retained_graphs(host_function(module, parts, device, options), parts)
    if device is not None and not is_simulating():
        precompile(parts, device, options)
    if log.isEnabledFor(logging.INFO):
        ops = [node for node in parts.kinds if node.op == "call_function" and not meta.is_getitem(node)]
        left = Counter(str(node.target) for node in ops if parts.kinds[node] is Kind.LIBRARY)
        fused = sum(parts.kinds[node] is Kind.FUSED for node in ops)
        log.info("%d ops are fused, and these run in torch: %s", fused, dict(left.most_common()))
    return run
