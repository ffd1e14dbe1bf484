"""The one cache of a reading process: decoder states, records and decoded tiles, bounded in bytes."""

import os
import threading
from collections import OrderedDict
from collections.abc import Hashable
from typing import Any

INITIAL_CAPACITY = 512 << 20  # It holds the decoders of a 256³ grid with detail everywhere.
MAX_REMEMBERED_KEYS = 1 << 16

type Key = tuple[Hashable, ...]  # Its first item is the owner's token.


def get_default_max_bytes() -> int:
    """Return a quarter of the machine's memory."""
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 4


class ByteCache:
    """A thread-safe cache that evicts the least recently used values, but never the latest one.

    Its capacity starts at `initial_capacity` bytes, and grows by the size of each evicted value that is requested
    again, up to `max_bytes`. A single pass over a large grid therefore stays small, and repeated passes come to fit.
    """

    def __init__(self, max_bytes: int, initial_capacity: int = INITIAL_CAPACITY) -> None:
        self.max_bytes = max_bytes
        self.byte_count = 0
        self._capacity = initial_capacity
        self._entries: OrderedDict[Key, tuple[Any, int]] = OrderedDict()
        self._evicted_sizes: OrderedDict[Key, int] = OrderedDict()
        self._released_tokens: list[Hashable] = []
        self._lock = threading.Lock()

    def get(self, key: Key) -> Any:
        """Return the value of `key`, or None if it is absent."""
        with self._lock:
            if key not in self._entries:
                self._capacity += self._evicted_sizes.pop(key, 0)
                return None
            self._entries.move_to_end(key)
            return self._entries[key][0]

    def put(self, key: Key, value: Any, byte_count: int) -> None:
        """Store `value`, which takes `byte_count` bytes, under `key`."""
        with self._lock:
            self._remove_released()
            self._remove(key)
            self._entries[key] = value, byte_count
            self.byte_count += byte_count
            while self.byte_count > min(self._capacity, self.max_bytes) and len(self._entries) > 1:
                oldest_key = next(iter(self._entries))
                self._evicted_sizes[oldest_key] = self._remove(oldest_key)
                if len(self._evicted_sizes) > MAX_REMEMBERED_KEYS:
                    self._evicted_sizes.popitem(last=False)

    def discard(self, key: Key) -> None:
        """Remove the value of `key`, if there is one."""
        with self._lock:
            self._remove(key)

    def clear(self) -> None:
        """Remove all values. They do not count as evicted."""
        with self._lock:
            self._entries.clear()
            self._evicted_sizes.clear()
            self.byte_count = 0

    def release_token(self, token: Hashable) -> None:
        """Remove all keys that start with `token`, now or at the next `put`. A finaliser may call this at any time."""
        self._released_tokens.append(token)
        if self._lock.acquire(blocking=False):
            try:
                self._remove_released()
            finally:
                self._lock.release()

    def _remove(self, key: Key) -> int:
        _, byte_count = self._entries.pop(key, (None, 0))
        self.byte_count -= byte_count
        return byte_count

    def _remove_released(self) -> None:
        while self._released_tokens:
            token = self._released_tokens.pop()
            for key in [key for key in self._entries if key[0] is token]:
                self._remove(key)


CACHE = ByteCache(get_default_max_bytes())
