"""SIMD vectors for Numba kernels.

Numba does not vectorise a short inner loop over the columns of a row-major array, so kernels do it
explicitly: ``load`` reads consecutive elements into a vector, ``+ - * /`` are elementwise (a scalar right
operand is broadcast), and ``store`` writes a vector back. No operation combines lanes, so the result for
a column does not depend on the other columns. No operation checks bounds.

The lane count must be known at compile time. It is passed as the length of the tuple from ``make_width``.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.extending import models, overload, register_model

# Numba's stubs count the typing context as an argument of the call.
intrinsic: Callable[[Any], Any] = extending.intrinsic

MAX_LANES = 16


def make_width(lane_count: int) -> tuple[int, ...]:
    """Return the ``width`` argument that specialises a kernel for ``lane_count`` lanes."""
    return (0,) * lane_count


class VectorType(types.Type):
    def __init__(self, dtype: Any, count: int) -> None:
        self.dtype, self.count = dtype, count
        super().__init__(name=f"VectorType({dtype}, {count})")


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector_type: VectorType) -> None:
        element = manager.lookup(vector_type.dtype).get_value_type()
        super().__init__(manager, vector_type, ir.VectorType(element, vector_type.count))


def _get_address(context: Any, builder: Any, signature: Any, args: Any, vector_type: VectorType) -> Any:
    """Return a pointer to vector ``args[1]`` of the C-ordered array ``args[0]``."""
    data = args[0]
    if not isinstance(signature.args[0], types.CPointer):
        data = context.make_array(signature.args[0])(context, builder, data).data
    index = context.cast(builder, args[1], signature.args[1], types.intp)
    offset = builder.mul(index, context.get_constant(types.intp, vector_type.count))
    return builder.bitcast(builder.gep(data, [offset]), context.get_value_type(vector_type).as_pointer())


def _broadcast(context: Any, builder: Any, value: Any, value_type: Any, vector_type: VectorType) -> Any:
    if isinstance(value_type, VectorType):
        return value
    vector = context.get_value_type(vector_type)
    first = builder.insert_element(
        ir.Constant(vector, ir.Undefined),
        context.cast(builder, value, value_type, vector_type.dtype),
        ir.Constant(ir.IntType(32), 0),
    )
    return builder.shuffle_vector(
        first, first, ir.Constant(ir.VectorType(ir.IntType(32), vector_type.count), None)
    )


def _is_contiguous(array: Any) -> bool:
    return isinstance(array, types.CPointer) or (isinstance(array, types.Array) and array.layout == "C")


@intrinsic
def load(typing: Any, array: Any, index: Any, width: Any) -> Any:
    """Return vector ``index`` of ``array``, which is row ``index`` if it has one column for each lane."""
    if not _is_contiguous(array):
        return None
    vector_type = VectorType(array.dtype, len(width))

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_get_address(context, builder, signature, args, vector_type), align=4)

    return vector_type(array, index, width), generate_code


@intrinsic
def select_array(typing: Any, condition: Any, array: Any, otherwise: Any) -> Any:
    """Return a pointer to ``array`` if ``condition`` holds and else to ``otherwise``, without a branch."""
    if not _is_contiguous(array) or otherwise != array:
        return None

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        first, second = (context.make_array(array)(context, builder, value).data for value in args[1:])
        return builder.select(args[0], first, second)

    return types.CPointer(array.dtype)(types.boolean, array, otherwise), generate_code


@intrinsic
def store(typing: Any, array: Any, index: Any, value: Any) -> Any:
    """Write ``value`` as vector ``index`` of ``array``, rounded to the array's precision."""
    if not _is_contiguous(array) or array.dtype.bitwidth > value.dtype.bitwidth:
        return None
    vector_type = VectorType(array.dtype, value.count)

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        rounded = (
            args[2] if vector_type == value else builder.fptrunc(args[2], context.get_value_type(vector_type))
        )
        builder.store(rounded, _get_address(context, builder, signature, args, vector_type), align=4)
        return context.get_dummy_value()

    return types.void(array, index, value), generate_code


@intrinsic
def prefetch(typing: Any, array: Any, index: Any, width: Any) -> Any:
    """Prefetch the cache line that ``load`` would read."""
    vector_type = VectorType(array.dtype, len(width))

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = builder.bitcast(
            _get_address(context, builder, signature, args, vector_type), ir.IntType(8).as_pointer()
        )
        flags = [ir.Constant(ir.IntType(32), flag) for flag in (0, 3, 1)]  # read, high locality, data cache
        function_type = ir.FunctionType(ir.VoidType(), [address.type] + [flag.type for flag in flags])
        name = "llvm.prefetch.p0"
        function = builder.module.globals.get(name) or ir.Function(builder.module, function_type, name)
        builder.call(function, [address, *flags])
        return context.get_dummy_value()

    return types.void(array, index, width), generate_code


@intrinsic
def zeros(typing: Any, like: Any, width: Any) -> Any:
    """Return a zero vector with the element type of the array ``like``."""
    vector_type = VectorType(like.dtype, len(width))

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return ir.Constant(context.get_value_type(vector_type), None)

    return vector_type(like, width), generate_code


@intrinsic
def widen(typing: Any, value: Any) -> Any:
    """Return ``value`` in float64."""
    vector_type = VectorType(types.float64, value.count)

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return (
            args[0] if value == vector_type else builder.fpext(args[0], context.get_value_type(vector_type))
        )

    return vector_type(value), generate_code


def _make_elementwise(instruction: Any) -> Any:
    @intrinsic
    def apply(typing: Any, left: Any, right: Any) -> Any:
        if isinstance(right, VectorType) and right != left:
            return None

        def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return instruction(builder, args[0], _broadcast(context, builder, args[1], right, left))

        return left(left, right), generate_code

    return apply


maximum = _make_elementwise(lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))
minimum = _make_elementwise(lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), a, b))


@intrinsic
def where_less(typing: Any, left: Any, right: Any, then: Any, otherwise: Any) -> Any:
    """Return ``then`` in the lanes where ``left < right``, and ``otherwise`` in the rest."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", args[0], args[1]), args[2], args[3])

    return left(left, left, left, left), generate_code


def _register_operator(symbol: Any, instruction: Any) -> None:
    apply = _make_elementwise(instruction)

    @overload(symbol)
    def overload_operator(left, right):  # type: ignore[no-untyped-def]  # Numba compares the two signatures.
        return (lambda left, right: apply(left, right)) if isinstance(left, VectorType) else None


for _symbol, _instruction in {
    operator.add: ir.IRBuilder.fadd,
    operator.sub: ir.IRBuilder.fsub,
    operator.mul: ir.IRBuilder.fmul,
    operator.truediv: ir.IRBuilder.fdiv,
}.items():
    _register_operator(_symbol, _instruction)
