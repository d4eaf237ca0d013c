# The solvers of linear machines.

cdef extern from "linear/linear.h":
    ctypedef struct fm_linear_options:
        fm_matrix X, transposed
        const double *row_lengths
        c_bool classifies, squared, l1, fit_intercept, factorises
        double epsilon, intercept_penalty
        size_t n_classes
        uint64_t seed
    ctypedef struct fm_linear_problem:
        fm_problem base
        const fm_linear_options *options
        double tol, score_unit, objective, duality_gap
        int64_t max_iter
        const int32_t *rows
        size_t n_rows
        const double *targets
        const double *costs
        double *weights
        double *coef
        double *scores
    const fm_solver fm_newton_solver, fm_dual_descent_solver, fm_l1_descent_solver
    const fm_solver fm_crammer_singer_solver


cdef class Linear(Solver):
    cdef fm_linear_options options

    def __init__(self, X, row_lengths, starts, rows, str method, *, targets, costs, weights, coef,
                 scores, double tol, score_units, max_iters, bint classifies, bint squared, bint l1,
                 double epsilon, size_t n_classes, bint fit_intercept, double intercept_penalty,
                 transposed, uint64_t seed, size_t n_threads):
        cdef fm_linear_options *o = &self.options
        self.held = [view_of(X, &o.X), row_lengths, rows, targets, costs, weights, coef, scores]
        o.row_lengths = doubles(row_lengths, o.X.n_rows)
        o.classifies, o.squared, o.l1, o.epsilon, o.n_classes = classifies, squared, l1, epsilon, n_classes
        o.fit_intercept, o.intercept_penalty = fit_intercept, intercept_penalty
        o.seed, o.factorises = seed, method == "cholesky"
        cdef const fm_solver *solver = &fm_newton_solver
        if n_classes:
            solver = &fm_crammer_singer_solver
            if not 0 <= targets.min() <= targets.max() < n_classes:
                raise ValueError("the classes must be in range")
        elif method == "descent" and l1:
            solver = &fm_l1_descent_solver
            self.held.append(view_of(transposed, &o.transposed))
            if (transposed.shape != (o.X.n_cols + fit_intercept, o.X.n_rows) or not o.transposed.offsets
                    or o.transposed.dtype != FM_FLOAT64 or rows is not None):
                raise ValueError("L1 descent needs all the rows, transposed, sparse and in float64")
        elif method == "descent":
            solver = &fm_dual_descent_solver
        cdef size_t i, at, n_sides, count = len(starts) - 1, n = len(targets)
        cdef size_t n_units = max(n_classes, 1), n_weights = n_units * (o.X.n_cols + 1)
        cdef const int64_t *c_starts = checked_starts(starts, n, &n_sides)
        cdef const double *c_units = doubles(score_units, count)
        cdef const int64_t *c_max_iters = <const int64_t *>address(max_iters, INT64, count)
        cdef fm_linear_problem whole
        whole.rows = indices_below(rows, n, o.X.n_rows)
        whole.targets, whole.costs = doubles(targets, n), doubles(costs, n)
        whole.weights = writable_doubles(weights, count * n_weights)
        whole.coef, whole.scores = writable_doubles(coef, n_units * n), writable_doubles(scores, n)
        cdef fm_linear_problem *p = <fm_linear_problem *>self.allocate(count, sizeof(fm_linear_problem))
        for i in range(count):
            at = c_starts[i]
            p.options, p.tol, p.score_unit, p.max_iter = o, tol, c_units[i], c_max_iters[i]
            p.n_rows = c_starts[i + 1] - at
            p.base.cost = p.n_rows
            if not whole.rows and p.n_rows != o.X.n_rows:
                raise ValueError("a problem that lists no rows must have them all")
            p.rows = whole.rows + at if whole.rows else NULL
            p.targets, p.costs = whole.targets + at, whole.costs + at
            p.weights, p.coef = whole.weights + i * n_weights, whole.coef + at * n_units
            p.scores = whole.scores + at if whole.scores else NULL
            p.objective = p.duality_gap = p.base.distance = NAN
            p += 1
        self.begin(solver, n_threads)

    def results(self):
        cdef size_t i, n = self.count
        counts, figures = empty((2, n), INT64), empty((3, n))
        cdef int64_t *c_counts = <int64_t *>address(counts, INT64, 2 * n, True)
        cdef double *c_figures = writable_doubles(figures, 3 * n)
        cdef fm_linear_problem *p = <fm_linear_problem *>self.problems
        for i in range(n):
            c_counts[i], c_counts[n + i] = p[i].base.status, p[i].base.iterations
            c_figures[i], c_figures[n + i] = p[i].base.distance, p[i].objective
            c_figures[2 * n + i] = p[i].duality_gap
        return (*counts, *figures)
