# The solver of kernel machines' duals.

cdef extern from "kernel/scorer.h":
    enum: FM_MAX_FOLDS
    c_bool fm_scorer_wants_cache(const fm_kernel *, const fm_kernel_rows *)

cdef extern from "kernel/classes.h":
    ctypedef struct fm_classes
    ctypedef struct fm_class_pair:
        pass
    fm_classes *fm_classes_new(size_t, fm_dtype, size_t)
    void fm_classes_free(fm_classes *)
    fm_class_pair fm_classes_add(fm_classes *, const int32_t *, const double *, size_t)

cdef extern from "smo/smo.h" nogil:
    ctypedef struct fm_smo_options:
        const fm_kernel *kernel
        const fm_kernel_rows *data
        const fm_cells *cells
        double rounding_error, typical_norm, kernel_bound
        size_t cache_bytes
        int64_t max_iter
        c_bool shrinking, groups_by_sign
    ctypedef struct fm_smo_fold:
        const double *linear
        const double *lower
        const double *upper
        const double *scored_coef
        double *beta
        double *scores
        double multipliers[2]
    ctypedef struct fm_smo_problem:
        fm_problem base
        const fm_smo_options *options
        double tol, score_error
        const int32_t *rows
        size_t n_rows, n_variables, n_folds
        fm_class_pair pair
        fm_smo_fold *folds
        c_bool stale
    const fm_solver fm_smo_solver
    void fm_make_feasible(double *, const double *, const double *, size_t, double)
    ctypedef struct fm_dual_sums:
        double squared_norm, size, linear, gap
    fm_dual_sums fm_sum_dual(size_t, const double *, const double *, const double *, const double *,
                             double, double, c_bool)

MAX_FOLDS = FM_MAX_FOLDS


cdef const int64_t *checked_starts(starts, size_t n_variables, size_t *n_sides) except NULL:
    """Of problems that lie end to end. `n_sides` gets the number of variables to a row."""
    cdef size_t i, count = len(starts) - 1
    cdef const int64_t *at = <const int64_t *>address(starts, INT64, count + 1)
    n_sides[0] = 2 if <size_t>at[count] < n_variables else 1
    for i in range(count):
        if not 0 <= at[i] < at[i + 1]:
            raise ValueError("every dual needs rows")
    if <size_t>at[count] * n_sides[0] != n_variables:
        raise ValueError("a dual needs one variable for each of its rows, or two for each")
    return at


def feasible(wanted, lower, upper, starts, totals):
    cdef size_t i, n_sides, n = len(wanted), count = len(starts) - 1
    cdef const int64_t *at = checked_starts(starts, n, &n_sides)
    beta = wanted.copy()
    cdef double *c_beta = writable_doubles(beta, n)
    cdef const double *c_lower = doubles(lower, n)
    cdef const double *c_upper = doubles(upper, n)
    cdef const double *c_totals = doubles(totals, count)
    with nogil:
        for i in range(count):
            fm_make_feasible(c_beta + at[i] * n_sides, c_lower + at[i] * n_sides,
                             c_upper + at[i] * n_sides, (at[i + 1] - at[i]) * n_sides, c_totals[i])
    return beta


def dual_sums(starts, targets, costs, coef, scores, intercepts, margins, double fixed_margin,
              bint is_tube):
    cdef size_t i, n_sides, n = len(coef), count = len(starts) - 1
    cdef const int64_t *at = checked_starts(starts, n, &n_sides)
    cdef const double *c_targets = doubles(targets, n)
    cdef const double *c_costs = doubles(costs, n)
    cdef const double *c_coef = doubles(coef, n)
    cdef const double *c_scores = doubles(scores, n)
    cdef const double *c_intercepts = doubles(intercepts, count)
    cdef const double *c_margins = doubles(margins, count)
    figures = empty((3, count))
    cdef double *out = writable_doubles(figures, 3 * count)
    cdef fm_dual_sums sums
    with nogil:
        for i in range(count):
            sums = fm_sum_dual(at[i + 1] - at[i], c_targets + at[i], c_costs + at[i], c_coef + at[i],
                               c_scores + at[i], c_intercepts[i], c_margins[i], is_tube)
            out[i] = sums.squared_norm / 2 - sums.linear - fixed_margin * sums.size
            out[count + i], out[2 * count + i] = 0 if sums.gap < 0 else sums.gap, sums.squared_norm
    return figures[0], figures[1], figures[2]


cdef class Smo(Solver):
    """Writes to `beta` and `scores`. The problems make `n_folds` runs with the same rows, and the
    folds of a problem go through the solver as one."""

    cdef fm_smo_options options
    cdef fm_cells cells
    cdef fm_classes *classes
    cdef size_t n_folds

    def __init__(self, KernelRows kernel_rows not None, starts, rows, size_t n_folds, *, signs,
                 linear, lower, upper, beta, known, scores, tols, noise, n_iter,
                 double rounding_error, double typical_norm, double kernel_bound,
                 size_t cache_bytes, int64_t max_iter, bint shrinking, bint groups_by_sign, cells,
                 size_t n_threads):
        cdef const fm_matrix *X = &kernel_rows.data.X
        cdef size_t i, k, at, n_sides, n_all = len(starts) - 1, n = len(beta)
        if kernel_rows.kernel.metric == FM_LOOKUP and X.n_rows != X.n_cols:
            raise ValueError("a precomputed kernel must be square")
        if not 0 < n_folds <= FM_MAX_FOLDS or n_all % n_folds:
            raise ValueError(f"every problem must have the same 1 to {FM_MAX_FOLDS} folds")
        self.held = kernel_rows, cells, rows, linear, lower, upper, beta, known, scores
        cdef const fm_cells *c_cells = NULL
        if cells is not None:
            self.cells, c_cells = view_of_cells(cells, X.n_rows), &self.cells
        self.n_folds = n_folds
        cdef const int64_t *c_starts = checked_starts(starts, n, &n_sides)
        cdef size_t n_rows = c_starts[n_all], count = n_all // n_folds
        cdef const int32_t *c_rows = indices_below(rows, n_rows, X.n_rows)
        cdef const double *c_tols = doubles(tols, n_all)
        cdef const double *c_errors = doubles(noise, n_all)
        cdef const int64_t *c_n_iter = <const int64_t *>address(n_iter, INT64, n_all)
        cdef fm_smo_fold whole
        whole.linear, whole.beta = doubles(linear, n), writable_doubles(beta, n)
        whole.lower, whole.upper = doubles(lower, n), doubles(upper, n)
        whole.scored_coef, whole.scores = doubles(known, n_rows), writable_doubles(scores, n_rows)
        # A problem's folds follow it in memory.
        self.allocate(count, sizeof(fm_smo_problem) + n_folds * sizeof(fm_smo_fold))
        cdef fm_smo_problem *p
        cdef fm_smo_fold *v
        cdef double largest_cache = 1
        for i in range(count):
            p = self.problem(i)
            p.options, p.tol, p.stale = &self.options, INFINITY, True
            p.rows, p.n_rows = c_rows + c_starts[i], c_starts[i + 1] - c_starts[i]
            p.n_variables = n_sides * p.n_rows
            for k in range(1, 0 if cells is None else p.n_rows):
                if c_cells.of_row[p.rows[k]] < c_cells.of_row[p.rows[k - 1]]:
                    raise ValueError("a problem's rows must be in the order of their cells")
            p.folds, p.n_folds = <fm_smo_fold *>(p + 1), n_folds
            p.base.cost, p.base.distance = <double>p.n_rows * p.n_rows, NAN
            largest_cache = max(largest_cache, 8 * (p.base.cost + 32.0 * p.n_rows))
            for k in range(i, n_all, count):
                if <size_t>(c_starts[k + 1] - c_starts[k]) != p.n_rows:
                    raise ValueError("the folds of a problem must have the same rows")
                p.tol, p.score_error = min(p.tol, c_tols[k]), max(p.score_error, c_errors[k])
                p.base.iterations = max(p.base.iterations, c_n_iter[k])
                v, at = p.folds + k // count, c_starts[k]
                v.scored_coef, v.scores, at = whole.scored_coef + at, whole.scores + at, at * n_sides
                v.linear, v.lower, v.upper = whole.linear + at, whole.lower + at, whole.upper + at
                v.beta = whole.beta + at
        # A problem's share of the cache must not depend on the threads, or its bits would.
        cdef size_t share = <size_t>min(<double>cache_bytes / min(count, 2), largest_cache)
        self.options = fm_smo_options(
            kernel=&kernel_rows.kernel, data=&kernel_rows.data,
            cells=c_cells, rounding_error=rounding_error,
            typical_norm=typical_norm, kernel_bound=kernel_bound, cache_bytes=share,
            max_iter=max_iter, shrinking=shrinking, groups_by_sign=groups_by_sign)
        cdef bint caches = share and fm_scorer_wants_cache(&kernel_rows.kernel, &kernel_rows.data)
        if caches:
            self.find_classes(doubles(signs, n), X.n_rows, cache_bytes // 2)
        self.begin(&fm_smo_solver, n_threads, cache_bytes // share if caches else n_threads)

    def __dealloc__(self):
        fm_classes_free(self.classes)

    cdef int find_classes(self, const double *signs, size_t n_rows, size_t n_bytes) except -1:
        self.classes = fm_classes_new(
            n_rows, FM_FLOAT32 if self.options.rounding_error else FM_FLOAT64, n_bytes)
        check_memory(self.classes != NULL)
        cdef size_t i
        cdef fm_smo_problem *p
        for i in range(self.count):
            p = self.problem(i)
            p.pair = fm_classes_add(self.classes, p.rows, signs, p.n_rows)
            signs += p.n_variables
        return 0

    cdef fm_smo_problem *problem(self, size_t i):
        return <fm_smo_problem *>(self.problems + i * self.stride)

    def results(self):
        cdef size_t k, n = self.count * self.n_folds
        counts, figures = empty((2, n), INT64), empty((4, n))
        cdef int64_t *c_counts = <int64_t *>address(counts, INT64, 2 * n, True)
        cdef double *c_figures = writable_doubles(figures, 4 * n)
        cdef fm_smo_problem *p
        for k in range(n):
            p = self.problem(k % self.count)
            c_counts[k], c_counts[n + k] = p.base.status, p.base.iterations
            c_figures[k], c_figures[n + k] = p.base.distance, INFINITY if p.stale else p.score_error
            c_figures[2 * n + k] = p.folds[k // self.count].multipliers[0]
            c_figures[3 * n + k] = p.folds[k // self.count].multipliers[1]
        return (*counts, *figures)
