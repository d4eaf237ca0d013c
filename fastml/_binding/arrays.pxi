# Checked addresses of NumPy arrays. An address is good for as long as its array is held.

cdef extern from "runtime/common.h":
    ctypedef enum fm_dtype:
        FM_FLOAT32, FM_FLOAT64

cdef object FLOAT32 = np.dtype(np.float32), FLOAT64 = np.dtype(np.float64)
cdef object INT32 = np.dtype(np.int32), INT64 = np.dtype(np.int64), BOOL = np.dtype(np.bool_)
cdef object empty = np.empty, zeros = np.zeros, ascontiguousarray = np.ascontiguousarray


cdef fm_dtype c_dtype(dtype) except *:
    if dtype is FLOAT32:
        return FM_FLOAT32
    if dtype is FLOAT64 or dtype == FLOAT64:
        return FM_FLOAT64
    if dtype != FLOAT32:
        raise TypeError(f"expected float32 or float64, got {dtype}")
    return FM_FLOAT32


cdef void *address(array, dtype, size_t count, bint writable=False) except? NULL:
    """Of a C-contiguous array of `count` values of `dtype`. None gives NULL."""
    if array is None:
        return NULL
    cdef Py_buffer view
    cdef void *start
    cdef bint has_count
    kind = array.dtype
    if kind is dtype or kind == dtype:
        PyObject_GetBuffer(array, &view, PyBUF_C_CONTIGUOUS | (PyBUF_WRITABLE if writable else 0))
        start, has_count = view.buf, <size_t>view.len == count * view.itemsize
        PyBuffer_Release(&view)
        if has_count:
            return start
    raise ValueError(
        f"expected an array of {count} values of type {dtype}, "
        f"got one of shape {array.shape} and type {array.dtype}"
    )


cdef const double *doubles(array, size_t count) except? NULL:
    return <const double *>address(array, FLOAT64, count)


cdef double *writable_doubles(array, size_t count) except? NULL:
    return <double *>address(array, FLOAT64, count, True)


cdef const int32_t *indices_below(array, size_t count, size_t limit) except? NULL:
    cdef const int32_t *values = <const int32_t *>address(array, INT32, count)
    cdef size_t i
    for i in range(count if values else 0):
        if <size_t>values[i] >= limit:
            raise ValueError(f"index {values[i]} is not in [0, {limit})")
    return values


cdef int check_memory(bint enough) except -1:
    if not enough:
        raise MemoryError("fastml could not allocate its working memory")
    return 0
