"""Operations on many bytes at once, for loops that Numba would not turn into vector instructions itself.

They are written in LLVM's portable vector types, so they work on any processor and use the widest
instructions that it has. Only kernels can call them. Nothing checks bounds: the caller must make sure that
all WIDTH bytes lie within a contiguous array of bytes. Memory: nothing is allocated.

Each function is a Numba intrinsic. It returns the operation's signature, and a `generate` that emits its
instructions. Callers leave out the first argument, `typing`. Only the compiler runs these functions, so they
import Numba themselves. Its cache does not notice a change to this file: delete the cached kernels after one.
"""

from typing import Any

from llvmlite import ir

from .numba_internals import intrinsic

WIDTH = 64
SUMMED = 16  # The bytes that `weighted_sum` reads.

_BYTE, _LONG = ir.IntType(8), ir.IntType(64)


@intrinsic
def between(typing: Any, data: Any, at: Any, low: Any, high: Any) -> Any:
    """`between(data, at, low, high)` is a mask whose bit n is set if `low <= data[at + n] <= high`."""
    from numba import types

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data, at, low, high = arguments
        values = builder.load(_pointer(context, builder, signature.args[0], data, at, _BYTE, WIDTH), align=1)
        above_low = builder.sub(values, _broadcast(builder, low, WIDTH))
        fits = builder.icmp_unsigned("<=", above_low, _broadcast(builder, builder.sub(high, low), WIDTH))
        return builder.bitcast(fits, _LONG)

    return types.uint64(data, types.int64, types.uint8, types.uint8), generate


@intrinsic
def copy(typing: Any, source: Any, at: Any, target: Any, place: Any) -> Any:
    """`copy(source, at, target, place)` copies WIDTH bytes from `source[at:]` to `target[place:]`."""
    from numba import types

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        source, at, target, place = arguments
        origin = _pointer(context, builder, signature.args[0], source, at, _BYTE, WIDTH)
        destination = _pointer(context, builder, signature.args[2], target, place, _BYTE, WIDTH)
        builder.store(builder.load(origin, align=1), destination, align=1)

    return types.void(source, types.int64, target, types.int64), generate


@intrinsic
def weighted_sum(typing: Any, data: Any, at: Any, count: Any, set_bits: Any, weights: Any) -> Any:
    """The sum of `(data[at + n] | set_bits) * weights[n]` over all n below `count`, modulo 2**64.

    `weights` has SUMMED numbers of 64 bits, and `count` is at most SUMMED. It reads SUMMED bytes,
    whatever `count` is.
    """
    from numba import types
    from numba.core import cgutils

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data, at, count, set_bits, weights = arguments
        values = builder.load(_pointer(context, builder, signature.args[0], data, at, _BYTE, SUMMED), align=1)
        values = builder.or_(values, _broadcast(builder, set_bits, SUMMED))
        is_counted = builder.icmp_signed(
            "<", values.type(list(range(SUMMED))), _broadcast(builder, count, SUMMED)
        )
        values = builder.and_(values, builder.sext(is_counted, values.type))
        first = _pointer(context, builder, signature.args[4], weights, _LONG(0), _LONG, SUMMED)
        factors = builder.load(first, align=8)
        total = ir.FunctionType(_LONG, [factors.type])
        add_up = cgutils.get_or_insert_function(builder.module, total, f"llvm.vector.reduce.add.v{SUMMED}i64")
        return builder.call(add_up, [builder.mul(builder.zext(values, factors.type), factors)])

    return types.uint64(data, types.int64, types.uint8, types.uint8, weights), generate


@intrinsic
def lowest_bit(typing: Any, mask: Any) -> Any:
    """The place of a mask's lowest set bit, or WIDTH if it has none."""
    from numba import types

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], ir.IntType(1)(0))

    return types.int64(types.uint64), generate


@intrinsic
def count_bits(typing: Any, mask: Any) -> Any:
    """How many of a mask's bits are set."""
    from numba import types

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.ctpop(arguments[0])

    return types.uint64(types.uint64), generate


def _pointer(context: Any, builder: Any, array_type: Any, array: Any, at: Any, item: Any, count: int) -> Any:
    """A pointer to `count` items of an array, from index `at` on."""
    first = builder.gep(context.make_array(array_type)(context, builder, array).data, [at])
    return builder.bitcast(first, ir.VectorType(item, count).as_pointer())


def _broadcast(builder: Any, value: Any, count: int) -> Any:
    """A vector with `count` copies of `value`."""
    zeros = ir.VectorType(value.type, count)(None)
    first = builder.insert_element(zeros, value, ir.IntType(32)(0))
    return builder.shuffle_vector(first, zeros, ir.VectorType(ir.IntType(32), count)(None))
