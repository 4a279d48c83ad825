"""Making slices of tables fit to write to an Arrow file, with their types unchanged."""

import pyarrow as pa
import pyarrow.compute as pc

from ...errors import InputError

_PLAIN = {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}


class Detacher:
    """Frees batches from what they share with their neighbours in the source.

    An Arrow file has one dictionary per column, which may only grow, while each row group or streamed
    batch brings its own. And a slice of string views would be written with all of its parent's bytes.
    """

    def __init__(self, uri: str) -> None:
        self._uri = uri
        self._dictionaries: dict[tuple[str | int, ...], pa.Array] = {}

    def detach(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        named = enumerate(zip(batch.schema.names, batch.columns, strict=True))
        columns = [self._detach(column, (name, index)) for index, (name, column) in named]
        return pa.RecordBatch.from_arrays(columns, schema=batch.schema)

    def _detach(self, array: pa.Array, path: tuple[str | int, ...]) -> pa.Array:
        kind = array.type
        if not _shares(kind):
            return array
        if kind in _PLAIN:
            return array.cast(_PLAIN[kind]).cast(kind)
        if pa.types.is_dictionary(kind):
            return self._reindex(array, path)
        nulls = array.is_null() if array.null_count else None
        if pa.types.is_struct(kind):
            children = [self._detach(array.field(i), (*path, i)) for i in range(kind.num_fields)]
            return pa.StructArray.from_arrays(children, fields=list(kind), mask=nulls)
        if pa.types.is_fixed_size_list(kind):
            values = array.values.slice(array.offset * kind.list_size, len(array) * kind.list_size)
            return type(array).from_arrays(self._detach(values, (*path, 0)), type=kind, mask=nulls)
        first, last = array.offsets[0], array.offsets[-1]
        values = self._detach(array.values[first.as_py() : last.as_py()], (*path, 0))
        children = values.flatten() if pa.types.is_map(kind) else [values]
        return type(array).from_arrays(pc.subtract(array.offsets, first), *children, type=kind, mask=nulls)

    def _reindex(self, array: pa.DictionaryArray, path: tuple[str | int, ...]) -> pa.DictionaryArray:
        kind = array.type
        plain = _PLAIN.get(kind.value_type, kind.value_type)
        own = array.dictionary.cast(plain)
        if (known := self._dictionaries.get(path)) is None:
            # The writer takes additions to an empty dictionary for a replacement, so start with one value.
            zero = pa.Array.from_buffers(plain, 1, [None, *pa.nulls(1, plain).buffers()[1:]])
            known = own if len(own) else zero
        indices = array.indices
        if not own.equals(known[: len(own)]):
            known = pa.concat_arrays([known, own.filter(pc.invert(pc.is_in(own, value_set=known)))])
            try:
                indices = pc.index_in(own, value_set=known).take(indices).cast(kind.index_type)
            except pa.ArrowInvalid:
                raise InputError(
                    f"The column {path[0]!r} of {self._uri} has more distinct values than its "
                    f"{kind.index_type} indices can number. Save it as plain values or with wider indices."
                ) from None
        self._dictionaries[path] = known
        return pa.DictionaryArray.from_arrays(indices, known.cast(kind.value_type), ordered=kind.ordered)


def own_bytes(array: pa.Array) -> int:
    """The size of a detached array, apart from its dictionaries."""
    kind = array.type
    if pa.types.is_dictionary(kind):
        return int(array.indices.nbytes)
    if kind in _PLAIN or not _shares(kind):
        return int(array.nbytes)
    children = array.flatten() if pa.types.is_struct(kind) else [array.values]
    return len(array) + sum(map(own_bytes, children))


def _shares(kind: pa.DataType) -> bool:
    if pa.types.is_dictionary(kind) or kind in (pa.string_view(), pa.binary_view()):
        return True
    nested = isinstance(
        kind, pa.StructType | pa.ListType | pa.LargeListType | pa.FixedSizeListType | pa.MapType
    )
    return nested and any(_shares(kind.field(i).type) for i in range(kind.num_fields))
