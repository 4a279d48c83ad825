"""A read-only list that takes a few dozen bytes an item, for whatever there is one of for each source."""

import functools
import itertools
import pickle
import sys
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, TypeVar, cast, overload

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

if TYPE_CHECKING:
    import numpy as np

T = TypeVar("T")

BLOCK = 256  # Items are compressed this many together, and reaching one of them unpacks them all.
_MOST_PASSES = 16


def _pack(items: object) -> bytes:
    return zstd.compress(pickle.dumps(items, pickle.HIGHEST_PROTOCOL), 1)


def _unpack(block: bytes) -> Any:
    return pickle.loads(zstd.decompress(block))


class LazyList(Sequence[T]):
    """A sequence that makes each item when it is asked for. Its slices are lists, and it can equal one."""

    def _item(self, index: int) -> T:
        raise NotImplementedError

    @overload
    def __getitem__(self, index: int) -> T: ...
    @overload
    def __getitem__(self, index: slice) -> list[T]: ...
    def __getitem__(self, index: int | slice) -> T | list[T]:
        chosen = range(len(self))[index]
        return self._item(chosen) if isinstance(chosen, int) else list(map(self._item, chosen))

    def __iter__(self) -> Iterator[T]:
        return map(self._item, range(len(self)))

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, list | LazyList):
            return NotImplemented
        return len(self) == len(other) and all(a == b for a, b in zip(self, other, strict=True))

    __hash__ = None  # type: ignore[assignment]

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self[:3]!r}, {len(self):,} in all)"


class Packed(LazyList[T]):
    """Keeps its items as compressed blocks of pickles, so what they have in common is stored about once.

    The items that come out are copies. Visit them in ascending order, as only one block is kept unpacked.
    """

    def __init__(self, items: Iterable[T] = ()) -> None:
        self._per_block = BLOCK
        self._blocks: list[bytes] = []
        self._rest: list[T] = []  # The last items, which do not fill a block.
        self._unpacked: tuple[int, list[T]] = (-1, [])
        for item in items:
            self.append(item)

    def append(self, item: T) -> None:
        self._rest.append(item)
        if len(self._rest) == self._per_block:
            self._blocks.append(_pack(self._rest))
            self._rest = []

    def take(self, indices: "Sequence[int] | np.ndarray") -> Iterator[T]:
        """The items at these places, which may be in any order. A sixteenth of them is held at a time."""
        at_once = max(self._per_block, len(indices) // _MOST_PASSES + 1)
        for start in range(0, len(indices), at_once):
            wanted = list(map(int, indices[start : start + at_once]))
            found = {index: self._item(index) for index in sorted(wanted)}
            yield from map(found.__getitem__, wanted)

    @property
    def packed_bytes(self) -> int:
        return sum(map(len, self._blocks))

    def __len__(self) -> int:
        return len(self._blocks) * self._per_block + len(self._rest)

    def __iter__(self) -> Iterator[T]:
        return itertools.chain(itertools.chain.from_iterable(map(_unpack, self._blocks)), self._rest)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_unpacked": (-1, [])}

    def _item(self, index: int) -> T:
        block, place = divmod(index, self._per_block)
        if block == len(self._blocks):
            return self._rest[place]
        if (unpacked := self._unpacked)[0] != block:
            unpacked = self._unpacked = block, _unpack(self._blocks[block])
        return unpacked[1][place]


class Mapped(LazyList[T]):
    """Like `map`, but a sequence. It stores nothing, and calls the function whenever an item is read."""

    def __init__(self, function: Callable[..., T], *arguments: Sequence[Any]) -> None:
        self._function, self._arguments = function, arguments

    def __len__(self) -> int:
        return len(self._arguments[0])

    def __iter__(self) -> Iterator[T]:
        return map(self._function, *self._arguments)

    def _item(self, index: int) -> T:
        return self._function(*(values[index] for values in self._arguments))


def shared(value: T) -> T:
    """Intern a value: return an equal one that was passed recently, or else this one.

    Items that refer to the same object take less room, because a block pickles each object only once.
    """
    return cast(T, _first_of_equal(cast(Hashable, value)))


@functools.lru_cache(maxsize=256)
def _first_of_equal(value: Hashable) -> Hashable:
    return value
