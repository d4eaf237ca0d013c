# Rows as a kernel sees them, and the evaluation of a fitted kernel machine.

cdef extern from "kernel/predictor.h" nogil:
    ctypedef enum fm_metric:
        FM_DOT, FM_SQUARED_DISTANCE, FM_L1_DISTANCE, FM_LOOKUP
    ctypedef struct fm_kernel:
        fm_metric metric
        int function
        double scale, coef0
        int degree
        c_bool quantised
    ctypedef struct fm_kernel_rows:
        fm_matrix X
        const double *shift
        const double *norms
        size_t widest_row
        int16_t *quantised
    ctypedef struct fm_predictor
    double fm_far_norm(fm_dtype)
    fm_predictor *fm_predictor_new(const fm_kernel *, const fm_kernel_rows *, const int32_t *, size_t,
                                   const int32_t *, fm_dtype)
    fm_status fm_predictor_pack(fm_predictor *, const int32_t *, const double *, size_t)
    void fm_predictor_free(fm_predictor *)
    fm_status fm_predict(const fm_predictor *, const fm_kernel_rows *, const double *, float, double *,
                         uint32_t *, double, size_t)

cdef extern from "kernel/sweep.h" nogil:
    c_bool fm_kernel_matrix(const fm_kernel *, const fm_kernel_rows *, const int32_t *, size_t,
                            const int32_t *, size_t, double *, size_t)
    void fm_quantise(const fm_kernel *, const fm_kernel_rows *, size_t)

FAR_NORM_IN_FLOAT32 = fm_far_norm(FM_FLOAT32)
cdef dict METRICS = {
    "dot": FM_DOT, "squared": FM_SQUARED_DISTANCE, "l1": FM_L1_DISTANCE, "lookup": FM_LOOKUP,
}
cdef dict KERNEL_FUNCTIONS = numbered(fm_simd_for(FM_FLOAT64).kernel_function_names)


def float32_lanes():
    return fm_simd_for(FM_FLOAT32).lanes


@cython.no_gc_clear
cdef class KernelRows:
    cdef fm_kernel kernel
    cdef fm_kernel_rows data
    cdef object held, quantised
    cdef readonly object norms
    cdef readonly double largest_norm

    def __cinit__(self, X, form, shift, bint as_sparse, bint may_quantise, size_t n_threads):
        metric, function, self.kernel.scale, self.kernel.coef0, self.kernel.degree = form
        self.kernel.metric, self.kernel.function = METRICS[metric], KERNEL_FUNCTIONS[function]
        cdef fm_matrix *view = &self.data.X
        self.held = view_of(X, view), shift
        if self.kernel.metric == FM_LOOKUP:
            return
        if as_sparse and (shift is not None or not view.offsets):
            self.held = values, columns, offsets = compressed(
                view, zeros(view.n_cols) if shift is None else shift, n_threads)
            view.dtype, view.values = FM_FLOAT64, doubles(values, len(values))
            view.columns = <const int32_t *>address(columns, INT32, len(values))
            view.offsets = <const int64_t *>address(offsets, INT64, view.n_rows + 1)
        elif not as_sparse:
            if view.offsets or shift is None:
                raise ValueError("dense rows need a dense X and a shift")
            self.data.shift = doubles(shift, view.n_cols)
            self.kernel.quantised = (may_quantise and self.kernel.metric != FM_L1_DISTANCE
                                     and fm_simd_for(FM_FLOAT32).has_short_pairs)
        self.data.widest_row = fm_widest_row(view)
        cdef bint absolute = self.kernel.metric == FM_L1_DISTANCE
        self.norms = norms_of(view, shift, absolute, n_threads)
        cdef double *norms = writable_doubles(self.norms, view.n_rows)
        cdef size_t i
        for i in range(view.n_rows):
            norms[i] *= self.kernel.scale if absolute else self.kernel.scale * self.kernel.scale
            if not norms[i] <= self.largest_norm and self.largest_norm == self.largest_norm:
                self.largest_norm = norms[i]
        self.data.norms = norms
        if self.kernel.quantised:
            self.quantised = empty((view.n_rows, view.n_cols + view.n_cols % 2), np.int16)
            self.data.quantised = <int16_t *>address(self.quantised, np.int16, self.quantised.size, True)
            with nogil:
                fm_quantise(&self.kernel, &self.data, n_threads)

    def kernel_matrix(self, targets, sources, size_t n_threads):
        cdef size_t n_targets = len(targets), n_sources = len(sources), n_rows = self.data.X.n_rows
        if self.kernel.metric == FM_LOOKUP:
            n_rows = min(n_rows, self.data.X.n_cols)
        cdef const int32_t *c_targets = indices_below(targets, n_targets, n_rows)
        cdef const int32_t *c_sources = indices_below(sources, n_sources, n_rows)
        matrix = empty((n_targets, n_sources))
        cdef double *out = writable_doubles(matrix, n_targets * n_sources)
        with nogil:
            enough = fm_kernel_matrix(&self.kernel, &self.data, c_targets, n_targets, c_sources,
                                      n_sources, out, n_threads)
        check_memory(enough)
        return matrix

    @property
    def is_quantised(self):
        return self.kernel.quantised


@cython.no_gc_clear
cdef class Predictor:
    cdef fm_predictor *predictor
    cdef KernelRows vectors
    cdef size_t n_pairs

    def __cinit__(self, KernelRows vectors not None, rows, n_support, coef, dtype, size_t n_threads,
                  cells=None):
        cdef const fm_matrix *X = &vectors.data.X
        cdef size_t n_groups = len(n_support), count = len(rows)
        cdef const int32_t *c_support = indices_below(n_support, n_groups, count + 1)
        if n_support.sum() != count or n_groups == 0:
            raise ValueError(f"n_support_ does not add up to the {count} support vectors")
        cdef const int32_t *c_rows = indices_below(
            rows, count, X.n_cols if vectors.kernel.metric == FM_LOOKUP else X.n_rows)
        cdef const double *c_coef = doubles(coef, max(n_groups - 1, 1) * count)
        cdef fm_dtype precision = c_dtype(dtype)
        self.vectors, self.n_pairs = vectors, max(n_groups * (n_groups - 1) // 2, 1)
        if cells is not None:
            check_boxable(&vectors.kernel, X)
        self.predictor = fm_predictor_new(&vectors.kernel, &vectors.data, c_support, n_groups,
                                          indices_below(cells, count, INT32_MAX), precision)
        check_memory(self.predictor != NULL)
        cdef fm_status status = FM_RUNNING
        while status == FM_RUNNING:
            PyErr_CheckSignals()
            with nogil:
                status = fm_predictor_pack(self.predictor, c_rows, c_coef, n_threads)
        check_memory(status != FM_NO_MEMORY)

    def pair_values(self, KernelRows targets not None, intercepts, size_t n_threads,
                    double slice_seconds=INFINITY, float reach=INFINITY):
        cdef const fm_matrix *X = &targets.data.X
        cdef const fm_matrix *own = &self.vectors.data.X
        if X.n_cols != own.n_cols or (X.offsets == NULL) != (own.offsets == NULL):
            raise ValueError("the rows and the support vectors are not laid out alike")
        values = empty((X.n_rows, self.n_pairs))
        cdef double *out = writable_doubles(values, X.n_rows * self.n_pairs)
        cdef const double *c_intercepts = doubles(intercepts, self.n_pairs)
        cdef uint32_t *progress = <uint32_t *>calloc(X.n_rows + 1, sizeof(uint32_t))
        check_memory(progress != NULL)
        cdef fm_status status = FM_RUNNING
        try:
            while status == FM_RUNNING:
                PyErr_CheckSignals()
                with nogil:
                    status = fm_predict(self.predictor, &targets.data, c_intercepts, reach, out,
                                        progress, slice_seconds, n_threads)
        finally:
            free(progress)
        check_memory(status != FM_NO_MEMORY)
        return values

    def __dealloc__(self):
        fm_predictor_free(self.predictor)
