"""Sixteen float32 values held in vector registers, for use inside numba kernels.

The split search compares many columns at once. Written as loops, its running sums go through
memory. LLVM lowers these operations to whatever the processor has: AVX-512, AVX2 or NEON.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, models, overload, register_model

WIDTH = 16
_FLOATS = ir.VectorType(ir.FloatType(), WIDTH)
_INDEX = ir.IntType(32)


class _LanesType(types.Type):
    pass


_LANES = _LanesType("Lanes")


@register_model(_LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _FLOATS)


def operation(result: Any = _LANES) -> Callable[[Callable[..., Any]], Any]:
    """Turn a function that emits LLVM code into one that kernels can call.

    It gets the builder and the arguments, with an array passed as the pointer to its data.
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


def vector_at(builder: Any, data: Any, index: Any, element: Any, count: int) -> Any:
    address = builder.gep(data, [index])
    return builder.bitcast(address, ir.VectorType(element, count).as_pointer())


def _pick(builder: Any, first: Any, second: Any, positions: Any) -> Any:
    return builder.shuffle_vector(first, second, ir.VectorType(_INDEX, WIDTH)(list(positions)))


@operation()
def splat(builder: Any, value: Any) -> Any:
    """A float32 in every lane."""
    first = builder.insert_element(_FLOATS(None), value, _INDEX(0))
    return _pick(builder, first, first, [0] * WIDTH)


@operation()
def load_bytes(builder: Any, data: Any, index: Any) -> Any:
    pointer = vector_at(builder, data, index, ir.IntType(8), WIDTH)
    return builder.uitofp(builder.load(pointer, align=1), _FLOATS)


@operation()
def load(builder: Any, data: Any, index: Any) -> Any:
    return builder.load(vector_at(builder, data, index, ir.FloatType(), WIDTH), align=4)


@operation(types.void)
def store(builder: Any, data: Any, index: Any, lanes: Any) -> None:
    builder.store(lanes, vector_at(builder, data, index, ir.FloatType(), WIDTH), align=4)


@operation(types.UniTuple(_LANES, 2))
def take_halves(builder: Any, data: Any, first: Any, second: Any) -> Any:
    """Read and clear eight int64 at each of two indices; return their low and high 32 bits."""
    vectors = []
    for index in (first, second):
        pointer = vector_at(builder, data, index, _INDEX, WIDTH)
        vectors.append(builder.load(pointer, align=8))
        builder.store(ir.VectorType(_INDEX, WIDTH)(None), pointer, align=8)
    halves = ir.ArrayType(_FLOATS, 2)(None)
    for half in range(2):
        picked = _pick(builder, vectors[0], vectors[1], range(half, 2 * WIDTH, 2))
        halves = builder.insert_value(halves, builder.sitofp(picked, _FLOATS), half)
    return halves


def emit_prefetch(builder: Any, data: Any, index: Any) -> None:
    """Ask for a cache line that will soon be read."""
    address = builder.gep(data, [index])
    kind = ir.FunctionType(ir.VoidType(), [address.type, _INDEX, _INDEX, _INDEX])
    function = builder.module.declare_intrinsic("llvm.prefetch", [address.type], kind)
    builder.call(function, [address, _INDEX(0), _INDEX(2), _INDEX(1)])


prefetch = operation(types.void)(emit_prefetch)


@operation()
def if_at_most(builder: Any, left: Any, right: Any, then: Any, otherwise: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<=", left, right), then, otherwise)


@operation()
def lower(builder: Any, left: Any, right: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", left, right), left, right)


@operation()
def higher(builder: Any, left: Any, right: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", left, right), left, right)


def _bits_at_most(builder: Any, left: Any, right: Any) -> Any:
    bits = builder.bitcast(builder.fcmp_ordered("<=", left, right), ir.IntType(WIDTH))
    return builder.zext(bits, ir.IntType(64))


# Bit k is set if lane k of the left is at most that of the right.
bits_at_most = operation(types.uint64)(_bits_at_most)


@operation(types.int64)
def count_at_most(builder: Any, left: Any, right: Any) -> Any:
    return builder.ctpop(_bits_at_most(builder, left, right))


@operation(types.int64)
def either(builder: Any, condition: Any, then: Any, otherwise: Any) -> Any:
    """One of two whole numbers, without the branch that LLVM would otherwise guess at."""
    chosen = builder.select(condition, then, otherwise)
    chosen.set_metadata("unpredictable", builder.module.add_metadata([]))
    return chosen


def _define(python_operator: Any, instruction: str) -> None:
    apply = operation()(lambda builder, left, right: getattr(builder, instruction)(left, right))

    @overload(python_operator)
    def on_lanes(left, right):  # type: ignore[no-untyped-def]  # must match the lambda's signature
        return (lambda left, right: apply(left, right)) if left == right == _LANES else None


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
_define(operator.truediv, "fdiv")
