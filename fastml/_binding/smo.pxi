# The solver of kernel machines' duals.

cdef extern from "kernel/source.h":
    enum: FM_MAX_VERSIONS
    c_bool fm_source_wants_cache(const fm_kernel *, const fm_points *)

cdef extern from "smo/smo.h":
    ctypedef struct fm_smo_options:
        const fm_kernel *kernel
        const fm_points *points
        double rounding_error, typical_norm, kernel_bound
        size_t cache_bytes
        int64_t max_iter
        c_bool shrinking, groups_by_sign
    ctypedef struct fm_smo_version:
        const double *linear
        const double *lower
        const double *upper
        const double *known
        double *beta
        double *scores
        double objective, duality_gap, squared_norm
        double levels[2]
    ctypedef struct fm_smo_problem:
        fm_problem base
        const fm_smo_options *options
        double tol, noise
        const int32_t *rows
        size_t n_rows, n_variables, n_versions
        fm_smo_version *versions
        c_bool stale
    const fm_solver fm_smo_solver
    void fm_make_feasible(double *, const double *, const double *, size_t, double)

MAX_VERSIONS = FM_MAX_VERSIONS


cdef const int64_t *checked_starts(starts, size_t n_variables, size_t *n_sides) except NULL:
    """Of problems that lie end to end. `n_sides` gets the number of variables to a row."""
    cdef size_t i, count = len(starts) - 1
    cdef const int64_t *at = <const int64_t *>address(starts, INT64, count + 1)
    n_sides[0] = 2 if count == 1 and <size_t>at[1] < n_variables else 1
    for i in range(count):
        if not 0 <= at[i] < at[i + 1]:
            raise ValueError("every dual needs rows")
    if <size_t>at[count] * n_sides[0] != n_variables:
        raise ValueError("a dual needs one variable for each of its rows, or if alone two")
    return at


def feasible(wanted, lower, upper, starts, totals):
    cdef size_t i, n_sides, n = len(wanted), count = len(starts) - 1
    cdef const int64_t *at = checked_starts(starts, n, &n_sides)
    beta = wanted.copy()
    cdef double *c_beta = writable_doubles(beta, n)
    cdef const double *c_lower = doubles(lower, n)
    cdef const double *c_upper = doubles(upper, n)
    cdef const double *c_totals = doubles(totals, count)
    for i in range(count):
        fm_make_feasible(c_beta + at[i], c_lower + at[i], c_upper + at[i],
                         (at[i + 1] - at[i]) * n_sides, c_totals[i])
    return beta


cdef struct numbered_problem:  # its versions follow it in memory
    fm_smo_problem problem
    size_t number


cdef class Smo(Solver):
    """With `together`, the versions of each problem go through the solver as one. Otherwise each
    has an entry of its own, those of version k from k * n_chosen on."""

    cdef fm_smo_options options
    cdef tuple versions
    cdef size_t n_chosen, n_together

    def __init__(self, Points points not None, tuple versions, aims, chosen, bint together, *,
                 double rounding_error, double typical_norm, double kernel_bound, size_t cache_bytes,
                 int64_t max_iter, bint shrinking, bint groups_by_sign, size_t n_threads):
        cdef const fm_matrix *X = &points.points.X
        if points.kernel.metric == FM_LOOKUP and X.n_rows != X.n_cols:
            raise ValueError("a precomputed kernel must be square")
        if not 0 < len(versions) <= FM_MAX_VERSIONS:
            raise ValueError(f"a problem has 1 to {FM_MAX_VERSIONS} versions")
        self.held, self.versions = points, versions
        self.n_chosen = len(versions[0] if chosen is None else chosen)
        self.n_together = len(versions) if together else 1
        self.allocate(self.n_chosen * len(versions) // self.n_together,
                      sizeof(numbered_problem) + self.n_together * sizeof(fm_smo_version))
        cdef double largest = 1
        for k, duals in enumerate(versions):
            largest = max(largest, self.pose(duals, k, aims, chosen, X.n_rows))
        # A problem's share of the cache must not depend on the threads, or its bits would.
        cdef size_t share = <size_t>min(<double>cache_bytes / min(self.count, 2), 8 * largest)
        self.options = fm_smo_options(
            kernel=&points.kernel, points=&points.points, rounding_error=rounding_error,
            typical_norm=typical_norm, kernel_bound=kernel_bound, cache_bytes=share,
            max_iter=max_iter, shrinking=shrinking, groups_by_sign=groups_by_sign)
        cdef bint caches = share and fm_source_wants_cache(&points.kernel, &points.points)
        self.begin(&fm_smo_solver, n_threads, cache_bytes // share if caches else n_threads)

    cdef numbered_problem *entry(self, size_t i, size_t k):
        return <numbered_problem *>(self.problems + (k // self.n_together * self.n_chosen + i) * self.stride)

    cdef double pose(self, duals, size_t k, aims, chosen, size_t n_points) except -1:
        """Fills in version k of the problems, and returns the most values that one's cache holds."""
        first = self.versions[0]
        cdef size_t i, n_sides, count = len(first), n = len(first.beta)
        cdef const int64_t *starts = checked_starts(first.starts, n, &n_sides)
        cdef size_t n_rows = starts[count]
        cdef const int32_t *rows = indices_below(first.rows, n_rows, n_points)
        cdef const int32_t *numbers = indices_below(chosen, self.n_chosen, count)
        cdef const double *tols = doubles(aims, count)
        cdef const double *noise = doubles(duals.noise, count)
        cdef const double *n_iter = doubles(duals.n_iter, count)
        cdef fm_smo_version whole
        whole.linear, whole.beta = doubles(duals.linear, n), writable_doubles(duals.beta, n)
        whole.lower, whole.upper = doubles(duals.lower, n), doubles(duals.upper, n)
        whole.known, whole.scores = doubles(duals.known, n_rows), writable_doubles(duals.scores, n_rows)
        cdef numbered_problem *entry
        cdef fm_smo_problem *p
        cdef fm_smo_version *v
        cdef size_t number, at
        cdef double largest = 0
        for i in range(self.n_chosen):
            entry = self.entry(i, k)
            entry.number = number = numbers[i] if numbers else i
            p, at = &entry.problem, starts[number]
            p.options, p.tol, p.stale = &self.options, tols[number], True
            p.noise, p.base.iterations = max(p.noise, noise[number]), <int64_t>n_iter[number]
            p.rows, p.n_rows = rows + at, starts[number + 1] - at
            p.n_variables = n_sides * p.n_rows
            p.versions, p.n_versions = <fm_smo_version *>(entry + 1), self.n_together
            v = p.versions + k % self.n_together
            v.linear, v.lower, v.upper = whole.linear + at, whole.lower + at, whole.upper + at
            v.beta, v.known, v.scores = whole.beta + at, whole.known + at, whole.scores + at
            p.base.cost = <double>p.n_rows * p.n_rows
            largest = max(largest, p.base.cost + 32.0 * p.n_rows)
        return largest

    def write_results(self):
        for k, duals in enumerate(self.versions):
            self.write(duals, k)

    cdef int write(self, duals, size_t k) except -1:
        cdef size_t i, at, count = len(self.versions[0])
        cdef double *n_iter = writable_doubles(duals.n_iter, count)
        cdef double *noise = writable_doubles(duals.noise, count)
        cdef double *violation = writable_doubles(duals.violation, count)
        cdef double *intercept = writable_doubles(duals.intercept, count)
        cdef double *half_width = writable_doubles(duals.half_width, count)
        cdef double *objective = writable_doubles(duals.objective, count)
        cdef double *duality_gap = writable_doubles(duals.duality_gap, count)
        cdef double *squared_norm = writable_doubles(duals.squared_norm, count)
        cdef fm_smo_problem *p
        cdef fm_smo_version *v
        status = duals.status
        for i in range(self.n_chosen):
            p, at = &self.entry(i, k).problem, self.entry(i, k).number
            v = p.versions + k % self.n_together
            status[at] = STATUS_NAMES[p.base.status]
            n_iter[at], noise[at], violation[at] = p.base.iterations, p.noise, p.base.distance
            intercept[at] = -(v.levels[0] + v.levels[1]) / (1 + self.options.groups_by_sign)
            half_width[at], squared_norm[at] = (v.levels[0] - v.levels[1]) / 2, v.squared_norm
            objective[at] = NAN if p.stale else v.objective
            duality_gap[at] = NAN if p.stale else v.duality_gap / max(abs(v.objective), v.duality_gap, 1e-300)
        return 0
