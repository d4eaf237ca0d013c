# The view of the samples, and the passes over it.

cdef extern from "linalg/passes.h" nogil:
    ctypedef struct fm_matrix:
        size_t n_rows, n_cols
        fm_dtype dtype
        const void *values
        const int32_t *columns
        const int64_t *offsets
    fm_matrix fm_rows_from(const fm_matrix *, size_t)
    size_t fm_mean_row_size(const fm_matrix *)
    size_t fm_widest_row(const fm_matrix *)
    c_bool fm_all_canonical(const fm_matrix *, size_t n_stored, size_t)
    void fm_row_lengths(const fm_matrix *, double *, size_t)
    c_bool fm_all_finite(const void *, fm_dtype, size_t, size_t)
    void fm_row_norms(const fm_matrix *, const double *, c_bool, double *, size_t)
    c_bool fm_add_rows(const fm_matrix *, const int32_t *, size_t, const double *, double *, size_t)
    c_bool fm_column_moments(const fm_matrix *, const double *, double, const double *, double *, size_t)

cdef extern from "linalg/scores.h" nogil:
    ctypedef struct fm_linear_model:
        size_t n_units
        const double *coef
        const double *intercepts
        c_bool is_transposed
    void fm_linear_scores(const fm_matrix *, fm_linear_model, double *, size_t)
    ctypedef struct fm_labels:
        const char *classes
        char *of_rows
        size_t size
    fm_status fm_linear_labels(const fm_matrix *, fm_linear_model, fm_labels, size_t)

cdef extern from "linalg/compression.h" nogil:
    ctypedef struct fm_compression:
        const fm_matrix *X
        const double *shift
        const int32_t *shifted
        size_t n_shifted
        int64_t *offsets
        int32_t *columns
        double *values
    c_bool fm_find_offsets(const fm_compression *, size_t)
    c_bool fm_fill_entries(const fm_compression *, size_t)

cdef extern from "linalg/fills.h" nogil:
    void fm_copy_values(const double *, size_t, double *, size_t)
    void fm_look_up(const double *, size_t, size_t, const int32_t *, size_t, double *, size_t)

cdef object ndarray = np.ndarray
# Multiply-adds between two chances for Ctrl-C.
cdef size_t BLOCK_COST = 500_000_000


cdef object view_of(X, fm_matrix *view):
    """Fills the view of an array or a CSR matrix, and returns what must be held meanwhile."""
    view.n_rows, view.n_cols = X.shape
    if max(view.n_rows, view.n_cols) > INT32_MAX // 2:
        raise ValueError(f"X may have at most {INT32_MAX // 2} rows and columns, got {X.shape}")
    dtype = X.dtype
    view.dtype = c_dtype(dtype)
    if isinstance(X, ndarray):
        view.values = address(X, dtype, view.n_rows * view.n_cols)
        view.columns, view.offsets = NULL, NULL
        return X
    values = np.ascontiguousarray(X.data)
    columns = np.ascontiguousarray(X.indices, INT32)
    offsets = np.ascontiguousarray(X.indptr, INT64)
    view.values = address(values, dtype, len(columns))
    view.columns = <const int32_t *>address(columns, INT32, len(columns))
    view.offsets = <const int64_t *>address(offsets, INT64, view.n_rows + 1)
    return values, columns, offsets


def is_canonical(X, size_t n_threads=1):
    cdef fm_matrix view
    held = view_of(X, &view)
    cdef size_t n_stored = len(held[0])
    with nogil:
        is_valid = fm_all_canonical(&view, n_stored, n_threads)
    return is_valid


def all_finite(values, size_t n_threads):
    cdef size_t count = values.size
    cdef fm_dtype dtype = c_dtype(values.dtype)
    cdef const void *start = address(values, values.dtype, count)
    with nogil:
        finite = fm_all_finite(start, dtype, count, n_threads)
    return finite


def copied(values, size_t n_threads):
    if not any(values.strides):  # one value, broadcast
        return np.array(values, order="C")
    values = np.ascontiguousarray(values)
    copy = empty(values.shape)
    cdef size_t count = values.size
    cdef const double *c_values = doubles(values, count)
    cdef double *c_copy = writable_doubles(copy, count)
    with nogil:
        fm_copy_values(c_values, count, c_copy, n_threads)
    return copy


def looked_up(tables, places, size_t n_threads):
    cdef size_t n_tables, width, count = len(places)
    n_tables, width = tables.shape
    if width == 0:
        raise ValueError("the tables must have a column")
    places = np.ascontiguousarray(places, INT32)
    found = empty((n_tables, count))
    cdef const double *c_tables = doubles(tables, n_tables * width)
    cdef const int32_t *c_places = <const int32_t *>address(places, INT32, count)
    cdef double *c_found = writable_doubles(found, n_tables * count)
    with nogil:
        fm_look_up(c_tables, n_tables, width, c_places, count, c_found, n_threads)
    return found


cdef tuple compressed(const fm_matrix *X, shift, size_t n_threads):
    cdef fm_compression job
    shifted = shift.nonzero()[0].astype(INT32) if X.offsets else None
    job.X, job.shift, job.n_shifted = X, doubles(shift, X.n_cols), len(shifted) if X.offsets else 0
    job.shifted = <const int32_t *>address(shifted, INT32, job.n_shifted)
    offsets = empty(X.n_rows + 1, INT64)
    job.offsets = <int64_t *>address(offsets, INT64, X.n_rows + 1, True)
    with nogil:
        enough = fm_find_offsets(&job, n_threads)
    check_memory(enough)
    cdef size_t count = job.offsets[X.n_rows]
    values, columns = empty(count), empty(count, INT32)
    job.values = writable_doubles(values, count)
    job.columns = <int32_t *>address(columns, INT32, count, True)
    with nogil:
        enough = fm_fill_entries(&job, n_threads)
    check_memory(enough)
    return values, columns, offsets


def compress(X, shift, size_t n_threads=1):
    cdef fm_matrix view
    held = view_of(X, &view)
    return compressed(&view, shift, n_threads)


cdef object norms_of(const fm_matrix *X, shift, bint absolute, size_t n_threads):
    norms = empty(X.n_rows)
    cdef const double *c_shift = doubles(None if X.offsets else shift, X.n_cols)
    cdef double *c_norms = writable_doubles(norms, X.n_rows)
    with nogil:
        fm_row_norms(X, c_shift, absolute, c_norms, n_threads)
    return norms


def squared_row_norms(X, size_t n_threads):
    cdef fm_matrix view
    held = view_of(X, &view)
    return norms_of(&view, None, False, n_threads)


def row_lengths(X, size_t n_threads):
    cdef fm_matrix view
    held = view_of(X, &view)
    lengths = empty(view.n_rows)
    cdef double *c_lengths = writable_doubles(lengths, view.n_rows)
    with nogil:
        fm_row_lengths(&view, c_lengths, n_threads)
    return lengths


cdef fm_linear_model linear_model(coef, intercepts, const fm_matrix *X) except *:
    cdef size_t n_units = len(coef)
    cdef bint is_transposed = X.offsets != NULL and not coef.flags.c_contiguous
    cdef const double *weights = doubles(coef.T if is_transposed else coef, n_units * X.n_cols)
    return fm_linear_model(n_units, weights, doubles(intercepts, n_units), is_transposed)


def linear_scores(X, coef not None, intercepts not None, size_t n_threads):
    cdef fm_matrix view
    held = view_of(X, &view)
    cdef fm_linear_model model = linear_model(coef, intercepts, &view)
    scores = empty((view.n_rows, model.n_units))
    cdef double *c_scores = writable_doubles(scores, view.n_rows * model.n_units)
    with nogil:
        fm_linear_scores(&view, model, c_scores, n_threads)
    return scores


cdef fm_labels labels_of(classes, size_t n_scores, of_rows) except *:
    cdef fm_labels labels
    kind = classes.dtype
    if kind.hasobject:
        raise ValueError("expected classes that are plain bytes")
    labels.classes = <const char *>address(classes, kind, max(n_scores, 2))
    labels.of_rows = <char *>address(of_rows, kind, len(of_rows), True)
    labels.size = kind.itemsize
    return labels


def linear_labels(X, coef not None, intercepts not None, classes, size_t n_threads):
    cdef fm_matrix view
    held = view_of(X, &view)
    cdef fm_linear_model model = linear_model(coef, intercepts, &view)
    if model.n_units == 0:
        raise ValueError("expected a row of coef for each unit, and at least one")
    classes, found = ascontiguousarray(classes), empty(view.n_rows, classes.dtype)
    cdef fm_labels labels = labels_of(classes, model.n_units, found)
    cdef size_t first = 0, row_cost = model.n_units * (fm_mean_row_size(&view) + 16)
    cdef fm_matrix block
    while first < view.n_rows:
        block = fm_rows_from(&view, first)
        block.n_rows = min(block.n_rows, BLOCK_COST // row_cost + 64)
        with nogil:
            status = fm_linear_labels(&block, model, labels, n_threads)
        check_memory(status != FM_NO_MEMORY)
        if status == FM_DIVERGED:
            return None
        PyErr_CheckSignals()
        first += block.n_rows
        labels.of_rows += block.n_rows * labels.size
    return found


def combine_rows(X, factors, size_t n_threads):
    cdef fm_matrix view
    held = view_of(X, &view)
    total = zeros(view.n_cols)
    cdef const double *c_factors = doubles(factors, view.n_rows)
    cdef double *c_total = writable_doubles(total, view.n_cols)
    with nogil:
        enough = fm_add_rows(&view, NULL, view.n_rows, c_factors, c_total, n_threads)
    check_memory(enough)
    return total


def column_moments(X, weights, double total, shift, size_t n_threads):
    cdef fm_matrix view
    held = view_of(X, &view)
    moments = zeros((3, view.n_cols))
    cdef const double *c_weights = doubles(weights, view.n_rows)
    cdef const double *c_shift = doubles(shift, view.n_cols)
    cdef double *c_moments = writable_doubles(moments, 3 * view.n_cols)
    with nogil:
        enough = fm_column_moments(&view, c_weights, total, c_shift, c_moments, n_threads)
    check_memory(enough)
    return moments
