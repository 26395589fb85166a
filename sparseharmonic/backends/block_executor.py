"""Fork-join execution of a Numba kernel over blocks of rows, on the shared thread pool.

A multigrid cycle launches hundreds of kernels that each take microseconds, which is less than waking a Python
thread takes. Workers therefore poll a job queue in compiled code, without the GIL, and return to the pool once it
has been empty for a few milliseconds. The calling thread claims blocks too, and never waits for a worker to start.

A block kernel takes ``job`` as its last parameter, neither raises nor returns a value, and begins with::

    start, stop, block = fork_job(job, capture_call())

The outermost call runs the kernel once for each block, and then continues with an empty range and with ``block``
equal to the block count. An array of per-block results therefore needs one spare row.
"""

import os
import sys
import threading
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from sparseharmonic._utils.jit import jit_kernel
from sparseharmonic._utils.parallel import get_threads, submit_task
from sparseharmonic._utils.simd import intrinsic
from sparseharmonic._utils.typing import IntArray

#: The queue, the block bounds, and the block index, which is −1 in the outermost call.
Job = tuple[IntArray, IntArray, int]

# Indices into the queue. The two counters have a cache line each.
UNCLAIMED, UNFINISHED, ENTRY_POINT, FRAME, BLOCK_COUNT, IS_CLOSED, QUEUE_SIZE = 8, 16, 24, 25, 26, 27, 40
MAX_IDLE_POLLS = 5000

_INT64 = ir.IntType(64)
_ENTRY_POINT_TYPE = ir.FunctionType(ir.VoidType(), [_INT64, _INT64])
_UNUSED_QUEUE = np.zeros(0, np.int64)
_thread_state = threading.local()


class _Executor:
    """The job queue of one calling thread, and the workers that poll it."""

    def __init__(self, key: tuple[int, int]) -> None:
        self.key, self.queue = key, np.zeros(QUEUE_SIZE, np.int64)
        self.workers: list[None] = []  # One entry for each submitted worker: append and pop are atomic.

    def run_worker(self) -> None:
        try:
            _poll_queue(self.queue)
        finally:
            self.workers.pop()


def run_blocks(kernel: Callable[..., None], bounds: IntArray, *arguments: Any) -> None:
    """Call ``kernel`` for each range between consecutive ``bounds``, which is a uint64 array."""
    if len(bounds) == 2:
        return kernel(*arguments, (_UNUSED_QUEUE, bounds, 0))
    key = get_threads(), os.getpid()
    executor = getattr(_thread_state, "executor", None)
    if executor is None or executor.key != key:
        executor = _thread_state.executor = _Executor(key)
    for _ in range(min(key[0], len(bounds) - 1) - 1 - len(executor.workers)):
        executor.workers.append(None)
        submit_task(executor.run_worker)
    kernel(*arguments, (executor.queue, bounds, -1))


def release_workers() -> None:
    """Return the calling thread's polling workers to the pool without waiting for their timeout."""
    if executor := vars(_thread_state).pop("executor", None):
        executor.queue[IS_CLOSED] = 1


@intrinsic
def capture_call(typing: Any) -> Any:
    """Return the addresses of an entry point and a stack frame that repeat the enclosing kernel's call.

    The entry point replaces the last scalar argument, which is the block index of ``job``.
    """

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kernel = builder.function
        outputs, arguments = (
            kernel.args[:2],
            kernel.args[2:-1],
        )  # Numba passes result and exception pointers first.
        frame = cgutils.alloca_once_value(builder, cgutils.make_anonymous_struct(builder, arguments))
        entry_point = ir.Function(builder.module, _ENTRY_POINT_TYPE, f"{kernel.name}.block")
        entry_point.linkage = "internal"
        body = ir.IRBuilder(entry_point.append_basic_block())
        pointers = [body.alloca(output.type.pointee) for output in outputs]
        values = cgutils.unpack_tuple(body, body.load(body.inttoptr(entry_point.args[0], frame.type)))
        body.call(kernel, [*pointers, *values, entry_point.args[1]])
        body.ret_void()
        addresses = [builder.ptrtoint(pointer, _INT64) for pointer in (entry_point, frame)]
        return context.make_tuple(builder, signature.return_type, addresses)

    return types.UniTuple(types.int64, 2)(), generate_code


@intrinsic
def _call_entry_point(typing: Any, entry_point: Any, frame: Any, block: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        builder.call(builder.inttoptr(args[0], _ENTRY_POINT_TYPE.as_pointer()), args[1:])
        return context.get_dummy_value()

    return types.void(types.int64, types.int64, types.int64), generate_code


@intrinsic
def _yield_cpu(typing: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        name = "SwitchToThread" if sys.platform == "win32" else "sched_yield"
        builder.call(
            cgutils.get_or_insert_function(builder.module, ir.FunctionType(ir.IntType(32), []), name), []
        )
        return context.get_dummy_value()

    return types.void(), generate_code


def _make_atomic(instruction: Callable[[Any, Any, Any], Any]) -> Any:
    """Return an intrinsic ``(queue, index, operand)`` that returns the previous value of ``queue[index]``."""

    @intrinsic
    def apply(typing: Any, queue: Any, index: Any, operand: Any) -> Any:
        def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            data = context.make_array(queue)(context, builder, args[0]).data
            return instruction(builder, builder.gep(data, [args[1]]), args[2])

        return types.int64(queue, types.int64, types.int64), generate_code

    return apply


_load_atomic = _make_atomic(lambda builder, pointer, _: builder.load_atomic(pointer, "acquire", 8))
_add_atomic = _make_atomic(
    lambda builder, pointer, value: builder.atomic_rmw("add", pointer, value, "acq_rel")
)
_swap_atomic = _make_atomic(
    lambda builder, pointer, value: builder.atomic_rmw("xchg", pointer, value, "acq_rel")
)


@jit_kernel
def _run_next_block(queue: IntArray) -> bool:
    """Claim and run one block, and return whether there was one. The job is read only after a successful claim."""
    unclaimed = _add_atomic(queue, UNCLAIMED, -1) if _load_atomic(queue, UNCLAIMED, 0) > 0 else 0
    if unclaimed > 0:
        _call_entry_point(queue[ENTRY_POINT], queue[FRAME], queue[BLOCK_COUNT] - unclaimed)
        _add_atomic(queue, UNFINISHED, -1)
    return unclaimed > 0


@jit_kernel
def _poll_queue(queue: IntArray) -> None:
    idle_polls = 0
    while idle_polls < MAX_IDLE_POLLS and not _load_atomic(queue, IS_CLOSED, 0):
        if _run_next_block(queue):
            idle_polls = 0
        else:
            idle_polls += 1
            _yield_cpu()


@jit_kernel
def fork_job(job: Job, call: tuple[int, int]) -> tuple[Any, Any, int]:
    """Return the row range and the index of this call's block. The outermost call first runs all blocks."""
    queue, bounds, block = job
    if block >= 0:
        return bounds[block], bounds[block + 1], block
    block_count = len(bounds) - 1
    queue[ENTRY_POINT], queue[FRAME] = call
    queue[BLOCK_COUNT] = queue[UNFINISHED] = block_count
    _swap_atomic(queue, UNCLAIMED, block_count)
    while _load_atomic(queue, UNFINISHED, 0) > 0:
        if not _run_next_block(queue):
            _yield_cpu()
    return bounds[0], bounds[0], block_count
