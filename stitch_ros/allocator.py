"""Keeps freed memory in the process, for the temporary arrays of the next image.

By default, glibc returns blocks of a few megabytes to the kernel at once. The page faults that follow take as long as
all the arithmetic of keypoint extraction.
"""

import ctypes
import sys

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3  # From malloc.h.
RETAINED_SIZE_BYTES = 16 << 20


def retain_freed_memory() -> None:
    """Serve blocks of up to RETAINED_SIZE_BYTES from the heap, and keep twice that much of it when it is free."""
    if sys.platform == "linux":
        libc = ctypes.CDLL(None)
        libc.mallopt(M_MMAP_THRESHOLD, RETAINED_SIZE_BYTES)
        libc.mallopt(M_TRIM_THRESHOLD, 2 * RETAINED_SIZE_BYTES)
