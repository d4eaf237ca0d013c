# The solver of kernel machines' duals.

cdef extern from "kernel/source.h":
    c_bool fm_source_wants_cache(const fm_kernel *, const fm_points *)

cdef extern from "smo/smo.h":
    ctypedef struct fm_smo_options:
        const fm_kernel *kernel
        const fm_points *points
        double rounding_error, typical_norm, kernel_bound
        size_t cache_bytes
        int64_t max_iter
        c_bool shrinking, groups_by_sign
    ctypedef struct fm_smo_problem:
        fm_problem base
        const fm_smo_options *options
        double tol, noise, objective, duality_gap, squared_norm
        const int32_t *rows
        size_t n_rows, n_variables
        const double *linear
        const double *lower
        const double *upper
        const double *known
        double *beta
        double *scores
        c_bool stale
        double levels[2]
    const fm_solver fm_smo_solver
    void fm_make_feasible(double *, const double *, const double *, size_t, double)


def feasible(wanted, lower, upper, double total):
    cdef size_t n = len(wanted)
    beta = wanted.copy()
    fm_make_feasible(writable_doubles(beta, n), doubles(lower, n), doubles(upper, n), n, total)
    return beta


cdef class Smo(Solver):
    cdef fm_smo_options options

    def __init__(self, Points points not None, list duals, *, double rounding_error,
                 double typical_norm, double kernel_bound, size_t cache_bytes, int64_t max_iter, bint shrinking,
                 bint groups_by_sign, size_t n_threads):
        cdef fm_smo_problem *p = <fm_smo_problem *>self.allocate(len(duals), sizeof(fm_smo_problem))
        cdef const fm_matrix *X = &points.points.X
        if points.kernel.metric == FM_LOOKUP and X.n_rows != X.n_cols:
            raise ValueError("a precomputed kernel must be square")
        self.held = points, duals
        cdef double largest = 1
        for dual in duals:
            p.options, p.tol, p.noise, p.stale = &self.options, dual.tol, dual.noise, True
            p.n_rows, p.n_variables = len(dual.rows), len(dual.beta)
            if p.n_rows == 0 or p.n_variables not in (p.n_rows, 2 * p.n_rows):
                raise ValueError("a dual needs one or two variables for each of its rows")
            p.rows = indices_below(dual.rows, p.n_rows, X.n_rows)
            p.linear = doubles(dual.linear, p.n_variables)
            p.lower, p.upper = doubles(dual.lower, p.n_variables), doubles(dual.upper, p.n_variables)
            p.beta = writable_doubles(dual.beta, p.n_variables)
            p.known, p.scores = doubles(dual.known, p.n_rows), writable_doubles(dual.scores, p.n_rows)
            p.base.cost = <double>p.n_rows * p.n_rows
            largest = max(largest, p.base.cost)
            p += 1
        # A problem's share of the cache must not depend on the threads, or its bits would.
        cdef size_t share = <size_t>min(<double>cache_bytes / min(len(duals), 2), 4 * largest)
        self.options = fm_smo_options(
            kernel=&points.kernel, points=&points.points, rounding_error=rounding_error,
            typical_norm=typical_norm, kernel_bound=kernel_bound, cache_bytes=share, max_iter=max_iter, shrinking=shrinking,
            groups_by_sign=groups_by_sign)
        cdef bint caches = share and fm_source_wants_cache(&points.kernel, &points.points)
        self.begin(&fm_smo_solver, n_threads, cache_bytes // share if caches else n_threads)

    def results(self):
        cdef fm_smo_problem *p
        return [
            (STATUS_NAMES[p.base.status], p.base.iterations, p.base.distance,
             (p.levels[0], p.levels[1]), p.objective, p.duality_gap, p.squared_norm, p.noise, p.stale)
            for p in (<fm_smo_problem *>self.problems)[:self.count]
        ]
