"""Copying arrays so that those which share memory still do, and large constant ones are not copied again."""

import array
import importlib
import sys
from typing import Any

import numpy as np

LARGE_BYTES = 2**16
Layout = tuple[tuple[int, ...], str]  # An array's shape and type.


class Constants:
    """Read-only copies of large arrays. Each is kept for as long as its original stays the same.

    Attributes:
        arrays: By id, the copies that have been asked for since `begin`.
        writable: The layouts of those that steps write to, and which get no such copy.
        locks: False to make no such copies at all.
    """

    def __init__(self, writable: set[Layout]) -> None:
        self.arrays: dict[int, Any] = {}
        self.writable = writable
        self.locks = True
        self._earlier: list[Any] = []

    def begin(self) -> None:
        """Start on a new copy of the env. Arrays that the last one did not need are dropped."""
        self._earlier = list(self.arrays.values())
        self.arrays = {}

    def stand_in(self, original: Any) -> Any:
        """The copy of `original`; or None, if it is small, a view, or written to."""
        if not (self.locks and is_large(original)) or layout_of(original) in self.writable:
            return None
        for known in self._earlier:
            if known is original or (id(known) not in self.arrays and _is_equal(known, original)):
                break
        else:
            known = original.copy("K")
            known.flags.writeable = False
        return self.arrays.setdefault(id(known), known)


def is_large(values: Any) -> bool:
    """Whether an array is worth sharing: it is large, holds numbers, and has its own memory with no gaps."""
    return bool(
        values.nbytes > LARGE_BYTES
        and not values.dtype.hasobject
        and values.flags.forc
        and _owner(values) is values
    )


def layout_of(values: Any) -> Layout:
    return values.shape, values.dtype.str


def _is_equal(first: Any, second: Any) -> bool:
    if layout_of(first) != layout_of(second) or first.strides != second.strides:
        return False
    word = np.uint64 if first.nbytes % 8 == 0 else np.uint8
    return np.array_equal(first.ravel("K").view(word), second.ravel("K").view(word))


class Buffers:
    """Reduces the arrays and tensors of one pickle. Each view is written as a place in its owner's memory.

    Args:
        regions: Arrays that stand for memory which no array owns.
    """

    def __init__(self, regions: list[Any]) -> None:
        self._regions = regions
        self._owners: list[Any] = []
        self._storages: list[Any] = []  # Those of tensors, as arrays of bytes.

    def reduce_array(self, values: Any) -> Any:
        if values.dtype.hasobject:
            return NotImplemented
        if any(values is storage for storage in self._storages):
            return _array, (values.tobytes(), values.dtype, values.shape)
        owner = _owner(values) if values.size else values
        if type(owner).__name__ == "Tensor":
            owner = self._storage(owner)
        elif isinstance(owner, np.ndarray) and (self._storages or (self._regions and owner.base is not None)):
            region = region_of(values, self._storages + self._regions)
            owner = owner if region is None else region
        if owner is not values:
            offset = values.ctypes.data - _bytes_of(owner).ctypes.data
            return _view, (owner, offset, values.shape, values.dtype, values.strides)
        self._owners.append(values)
        if values.flags.c_contiguous:
            return _array, (values.tobytes(), values.dtype, values.shape)
        axes = np.argsort(np.negative(values.strides), kind="stable").tolist()
        ordered = values.transpose(axes)
        return _permuted_array, (ordered.tobytes(), values.dtype, ordered.shape, axes)

    def reduce_tensor(self, tensor: Any) -> Any:
        try:
            values = tensor.numpy()
        except (RuntimeError, TypeError):  # It has gradients, or NumPy lacks its device or its type.
            return NotImplemented
        return (_tensor, (values,)) if values.size else NotImplemented

    def _storage(self, tensor: Any) -> Any:
        """The array that holds all of a tensor's memory."""
        torch = sys.modules["torch"]
        memory = torch.empty(0, dtype=torch.uint8).set_(tensor.untyped_storage()).numpy()
        known = region_of(memory, self._storages + self._owners)
        if known is None:
            self._storages.append(memory)
        return memory if known is None else known


def _owner(values: Any) -> Any:
    """What holds the memory that `values` shows: an array without gaps, a buffer or a tensor; or itself."""
    owner = values
    base = values.base
    while base is not None:
        base = base.obj if isinstance(base, memoryview) else base
        if isinstance(base, (bytearray, array.array)) or type(base).__name__ == "Tensor":
            return base
        if type(base) is np.ndarray and not base.dtype.hasobject and (base.flags.forc or base.base is None):
            owner = base
        base = getattr(base, "base", None)
    return owner


def region_of(values: Any, regions: list[Any]) -> Any:
    """The first of `regions` whose memory holds all of `values`, or None."""
    low, high = np.lib.array_utils.byte_bounds(values)
    for region in regions:
        if isinstance(region, np.ndarray) and region.flags.forc:
            start = region.ctypes.data
            if start <= low and high <= start + region.nbytes:
                return region
    return None


def _bytes_of(owner: Any) -> Any:
    return (
        owner.ravel("K").view(np.uint8) if isinstance(owner, np.ndarray) else np.frombuffer(owner, np.uint8)
    )


def _view(owner: Any, offset: int, shape: tuple[int, ...], dtype: Any, strides: tuple[int, ...]) -> Any:
    return np.ndarray(shape, dtype, _bytes_of(owner), offset, strides)


def _array(content: bytes, dtype: np.dtype[Any], shape: tuple[int, ...]) -> Any:
    return np.frombuffer(content, dtype).reshape(shape).copy()


def _permuted_array(content: bytes, dtype: np.dtype[Any], shape: tuple[int, ...], axes: list[int]) -> Any:
    return np.frombuffer(content, dtype).reshape(shape).transpose(np.argsort(axes)).copy("K")


def _tensor(values: Any) -> Any:
    # PyTorch would write through to a read-only array.
    return importlib.import_module("torch").from_numpy(values if values.flags.writeable else values.copy())
