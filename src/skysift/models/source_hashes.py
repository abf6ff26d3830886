"""Hashes that identify a model's training sources without storing their rows."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from skysift.compiled import as_readonly, compile_inline, compile_loop
from skysift.learn.array_checks import check_array
from skysift.sky.positions import as_positions

# One source's positions in two catalogues differ by up to about 1″. Each source is stored under every 3″ cell
# within that margin, so that a lookup tests only the cell that contains the row.
_CELL_DEG = 3 / 3600
_MARGIN_DEG = 1.1 / 3600
_EXTRA_HASH_BITS = 22


@dataclass(frozen=True)
class SourceHashSet:
    """The top `bits` of each hash, sorted and delta-encoded so that they compress well."""

    bits: int
    deltas: np.ndarray

    def __post_init__(self) -> None:
        check_array(self.deltas, np.int64, None)
        if not 1 <= self.bits <= 62:
            raise ValueError(f"`bits` must be between 1 and 62, not {self.bits}")

    @cached_property
    def _lookup_tables(self) -> tuple[np.ndarray, np.ndarray, int]:
        """The hashes, a bitmap of their prefixes that rejects most keys without a search, and the prefix shift."""
        hashes = np.cumsum(self.deltas)
        prefix_bits = min(self.bits, max(len(hashes), 1).bit_length() + 6)
        bitmap = np.zeros(1 << prefix_bits, bool)
        bitmap[(hashes >> (self.bits - prefix_bits)) % len(bitmap)] = True
        return hashes, np.packbits(bitmap, bitorder="little"), self.bits - prefix_bits

    def find_members(self, keys: np.ndarray) -> np.ndarray:
        hashes, bitmap, shift = self._lookup_tables
        keys, is_member = as_readonly(keys, np.int64), np.empty(len(keys), bool)
        _test_bits(keys, 64 - self.bits + shift, bitmap, is_member)
        indices = np.flatnonzero(is_member)
        key_hashes = _hash_keys(keys[indices], self.bits)
        found = hashes[np.searchsorted(hashes, key_hashes).clip(max=len(hashes) - 1)]
        is_member[indices] = (found == key_hashes) & (keys[indices] != -1)
        return is_member


def build_hash_set(keys: np.ndarray) -> SourceHashSet:
    keys = keys[keys != -1]
    bits = len(keys).bit_length() + _EXTRA_HASH_BITS
    return SourceHashSet(bits, np.diff(np.unique(_hash_keys(keys, bits)), prepend=0))


def compute_position_keys(ra: np.ndarray, dec: np.ndarray) -> np.ndarray:
    """Return each position's cell index, or −1 for a missing position."""
    keys = np.empty(len(ra), np.int64)
    _fill_cell_keys(*as_positions(ra, dec), keys)
    return keys


def compute_nearby_keys(ra: np.ndarray, dec: np.ndarray) -> np.ndarray:
    """Return the indices of all cells within `_MARGIN_DEG` of each position."""
    ra_margin = _MARGIN_DEG / np.maximum(np.cos(np.radians(dec)), 1e-5)
    corners = [((ra + a * ra_margin) % 360, np.clip(dec + b * _MARGIN_DEG, -90, 90)) for a in (-1, 1) for b in (-1, 1)]
    return np.concatenate([compute_position_keys(*corner) for corner in corners])


def compute_value_keys(values: np.ndarray) -> np.ndarray:
    """Return a key for each row of float32 `values` (quantities, rows), for tables without positions."""
    keys = np.zeros(values.shape[1], np.int64)
    for quantity in values:
        keys = keys * 0x2545F4914F6CDD1D + np.where(np.isnan(quantity), 1, quantity.view(np.int32))
    return keys


@compile_loop
def _fill_cell_keys(ra: np.ndarray, dec: np.ndarray, keys: np.ndarray) -> None:
    for i in range(len(ra)):
        band = np.floor(dec[i] * (1 / _CELL_DEG))
        # A parabola approximates cos δ well enough to keep the cells nearly square.
        cell_count = np.floor((1 - (band * (_CELL_DEG / 90)) ** 2) * (0.8 * 360 / _CELL_DEG)) + 1
        ra_turns = ra[i] * (1 / 360)
        key = (band + 200_000) * 1e6 + np.floor((ra_turns - np.floor(ra_turns)) * cell_count)
        keys[i] = key if math.isfinite(key) else -1


def _mix_bits(state: Any) -> Any:
    """Hash one uint64, or an array of them."""
    state = state * np.uint64(0x9E3779B97F4A7C15)
    return (state ^ state >> np.uint64(32)) * np.uint64(0xD6E8FEB86659FD93)


_mix_key_bits = compile_inline(_mix_bits)


def _hash_keys(keys: np.ndarray, bits: int) -> np.ndarray:
    return (_mix_bits(keys.astype(np.int64, copy=False).view(np.uint64)) >> np.uint64(64 - bits)).view(np.int64)


@compile_loop
def _test_bits(keys: np.ndarray, shift: int, bitmap: np.ndarray, is_set: np.ndarray) -> None:
    """Look up each key's hash in `bitmap`, without its lowest `shift` bits."""
    for i in range(len(keys)):
        prefix = _mix_key_bits(np.uint64(keys[i])) >> np.uint64(shift)
        is_set[i] = (bitmap[prefix >> np.uint64(3)] >> (prefix & np.uint64(7))) & 1
