"""Vector (SIMD) instructions for numba kernels: a type that holds 16 float32 values, or lanes.

The split search compares many columns at once, one in each lane. Written as plain loops, its
running sums would go through memory; in this type they stay in registers. LLVM lowers the
operations to whatever the processor has: AVX-512, AVX2 or NEON.

Each operation is a function that emits LLVM code. A kernel calls it without the `builder`, as in
`simd.load(array, index)`. Operations work lane by lane, as do +, −, * and /, and check no bounds.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic, models, overload, register_model

# The number of lanes, which fill the widest register or one cache line.
WIDTH = 16
_CACHE_LINE_BYTES = 64
_FLOATS = ir.VectorType(ir.FloatType(), WIDTH)
_INT32 = ir.IntType(32)


def aligned_zeros(size: int, dtype: type) -> np.ndarray:
    """Return zeros that start on a cache line, so that no vector straddles two."""
    padded: np.ndarray = np.zeros(size + _CACHE_LINE_BYTES, dtype)
    start = -padded.ctypes.data % _CACHE_LINE_BYTES // padded.itemsize
    return padded[start : start + size]


class _VectorType(types.Type):
    """The type that numba gives a vector."""


_VECTOR = _VectorType("Float32x16")


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    """How that type is represented in LLVM."""

    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _FLOATS)


def operation(result: Any = _VECTOR) -> Callable[[Callable[..., Any]], Any]:
    """Turn a function that emits LLVM code into one that kernels can call.

    The function receives LLVM's builder and the kernel's arguments, with each array as a pointer to
    its data. `result` is the numba type that it returns.
    """

    def decorate(emit: Callable[..., Any]) -> Any:
        def generate(context: Any, builder: Any, signature: Any, packed: Any) -> Any:
            values = []
            for position, kind in enumerate(signature.args[0]):
                value = builder.extract_value(packed[0], position)
                if isinstance(kind, types.Array):
                    value = context.make_array(kind)(context, builder, value).data
                values.append(value)
            return emit(builder, *values)

        def typer(context: Any, *arguments: Any) -> Any:
            return result(types.StarArgTuple.from_types(arguments)), generate

        typer.__name__ = emit.__name__
        return intrinsic(typer)

    return decorate


def vector_pointer(builder: Any, data: Any, index: Any, element: Any, count: int) -> Any:
    address = builder.gep(data, [index])
    return builder.bitcast(address, ir.VectorType(element, count).as_pointer())


def _shuffle(builder: Any, first: Any, second: Any, positions: Any) -> Any:
    """Pick 16 lanes, by their positions among the 32 of `first` and `second`."""
    return builder.shuffle_vector(first, second, ir.VectorType(_INT32, WIDTH)(list(positions)))


@operation()
def splat(builder: Any, value: Any) -> Any:
    """Repeat one float32 in every lane."""
    first = builder.insert_element(_FLOATS(None), value, _INT32(0))
    return _shuffle(builder, first, first, [0] * WIDTH)


@operation()
def load_bytes(builder: Any, data: Any, index: Any) -> Any:
    """Read 16 unsigned bytes from `index` on, and convert them to floats."""
    pointer = vector_pointer(builder, data, index, ir.IntType(8), WIDTH)
    return builder.uitofp(builder.load(pointer, align=1), _FLOATS)


@operation()
def load(builder: Any, data: Any, index: Any) -> Any:
    return builder.load(vector_pointer(builder, data, index, ir.FloatType(), WIDTH), align=4)


@operation(types.void)
def store(builder: Any, data: Any, index: Any, vector: Any) -> None:
    builder.store(vector, vector_pointer(builder, data, index, ir.FloatType(), WIDTH), align=4)


@operation(types.UniTuple(_VECTOR, 2))
def unpack_and_clear(builder: Any, data: Any, first: Any, second: Any) -> Any:
    """Read eight int64 from each of two indices, and set them to zero.

    Return two vectors: the low 32 bits of the 16 numbers, and their high 32 bits, both as floats.
    """
    vectors = []
    for index in (first, second):
        pointer = vector_pointer(builder, data, index, _INT32, WIDTH)
        vectors.append(builder.load(pointer, align=8))
        builder.store(ir.VectorType(_INT32, WIDTH)(None), pointer, align=8)
    halves = ir.ArrayType(_FLOATS, 2)(None)
    for half in range(2):
        shuffled = _shuffle(builder, vectors[0], vectors[1], range(half, 2 * WIDTH, 2))
        halves = builder.insert_value(halves, builder.sitofp(shuffled, _FLOATS), half)
    return halves


def emit_prefetch(builder: Any, data: Any, index: Any) -> None:
    """Ask for a cache line that will soon be read."""
    address = builder.gep(data, [index])
    kind = ir.FunctionType(ir.VoidType(), [address.type, _INT32, _INT32, _INT32])
    function = builder.module.declare_intrinsic("llvm.prefetch", [address.type], kind)
    # The flags mean: for reading, with moderate locality, and of data rather than instructions.
    builder.call(function, [address, _INT32(0), _INT32(2), _INT32(1)])


prefetch = operation(types.void)(emit_prefetch)


@operation()
def if_at_most(builder: Any, left: Any, right: Any, then: Any, otherwise: Any) -> Any:
    """This is `np.where(left <= right, then, otherwise)`."""
    return builder.select(builder.fcmp_ordered("<=", left, right), then, otherwise)


@operation()
def minimum(builder: Any, left: Any, right: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", left, right), left, right)


@operation()
def maximum(builder: Any, left: Any, right: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", left, right), left, right)


def _bits_at_most(builder: Any, left: Any, right: Any) -> Any:
    bits = builder.bitcast(builder.fcmp_ordered("<=", left, right), ir.IntType(WIDTH))
    return builder.zext(bits, ir.IntType(64))


# Bit k is set if lane k of the left is at most that of the right.
bits_at_most = operation(types.uint64)(_bits_at_most)


@operation(types.int64)
def count_at_most(builder: Any, left: Any, right: Any) -> Any:
    """Count the lanes in which `left` is at most `right`."""
    return builder.ctpop(_bits_at_most(builder, left, right))


@operation(types.int64)
def select(builder: Any, condition: Any, then: Any, otherwise: Any) -> Any:
    """Choose one of two integers without a branch, which the processor would often mispredict."""
    selected = builder.select(condition, then, otherwise)
    selected.set_metadata("unpredictable", builder.module.add_metadata([]))
    return selected


def _overload_operator(python_operator: Any, instruction: str) -> None:
    apply = operation()(lambda builder, left, right: getattr(builder, instruction)(left, right))

    # numba compares this signature with the lambda's, so it can have no annotations.
    @overload(python_operator)
    def on_vectors(left, right):  # type: ignore[no-untyped-def]
        if left == right == _VECTOR:
            return lambda left, right: apply(left, right)
        return None


_overload_operator(operator.add, "fadd")
_overload_operator(operator.sub, "fsub")
_overload_operator(operator.mul, "fmul")
_overload_operator(operator.truediv, "fdiv")
