"""Calls to glibc's allocator that keep a long-running process small. Others have no such calls."""

import ctypes

_LIBC = ctypes.CDLL(None)
_M_ARENA_MAX = -8  # from malloc.h


def use_one_arena() -> None:
    """Let threads that start from now on share one heap.

    With one each, what a checkpoint's or a Kafka client's thread has freed serves no other.
    """
    if mallopt := getattr(_LIBC, "mallopt", None):
        mallopt(_M_ARENA_MAX, 1)


def return_memory() -> None:
    """Return freed heap memory to the system.

    glibc keeps the holes that fetched messages leave, and the process would grow for hours.
    """
    if trim := getattr(_LIBC, "malloc_trim", None):
        trim(0)
