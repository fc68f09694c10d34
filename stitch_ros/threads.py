"""Thread limits for numerical libraries, which read these variables when they are imported.

The arrays are small, so threads within a process only compete with the other processes for the cores.
"""

SINGLE_THREAD_ENVIRONMENT = dict.fromkeys(
    ["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "OPENCV_FOR_THREADS_NUM"], "1"
)
