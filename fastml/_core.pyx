# cython: language_level=3, auto_pickle=False, binding=False
"""The binding of the C core. It checks types and sizes, releases the GIL and calls C."""

cimport cython
from cpython.buffer cimport PyBUF_C_CONTIGUOUS, PyBUF_WRITABLE, PyBuffer_Release, PyObject_GetBuffer
from cpython.exc cimport PyErr_CheckSignals
from libc.math cimport INFINITY, NAN
from libc.stdint cimport INT32_MAX, int16_t, int32_t, int64_t, uint32_t, uint64_t
from libc.stdlib cimport calloc, free
from libc.string cimport memcpy

import weakref
from collections import deque

import numpy as np

cdef extern from "stdbool.h":
    ctypedef bint c_bool "bool"

include "_binding/arrays.pxi"
include "_binding/runtime.pxi"
include "_binding/matrix.pxi"
include "_binding/kernel.pxi"
include "_binding/cells.pxi"
include "_binding/pairs.pxi"
include "_binding/smo.pxi"
include "_binding/linear.pxi"
include "_binding/mlp.pxi"
include "_binding/online.pxi"
