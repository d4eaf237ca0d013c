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
        double *multipliers
        double *scores
    const fm_solver fm_newton_solver, fm_dual_descent_solver, fm_l1_descent_solver
    const fm_solver fm_crammer_singer_solver


cdef class Linear(Solver):
    cdef fm_linear_options options

    def __init__(self, X, row_lengths, list problems, objective, str method, *,
                 list max_iters, uint64_t seed, size_t n_threads, transposed=None):
        cdef fm_linear_options *o = &self.options
        cdef fm_linear_problem *p = <fm_linear_problem *>self.allocate(len(problems), sizeof(fm_linear_problem))
        self.held = [view_of(X, &o.X), row_lengths, problems]
        o.row_lengths = doubles(row_lengths, o.X.n_rows)
        o.classifies, o.squared, o.l1 = objective.classifies, objective.squared, objective.l1
        o.epsilon, o.n_classes = objective.epsilon, objective.n_joint_classes
        o.fit_intercept, o.intercept_penalty = objective.fit_intercept, objective.intercept_penalty
        o.seed, o.factorises = seed, method == "cholesky"
        cdef const fm_solver *solver = &fm_newton_solver
        if o.n_classes:
            solver = &fm_crammer_singer_solver
        elif method == "descent" and o.l1:
            solver = &fm_l1_descent_solver
            self.held.append(view_of(transposed, &o.transposed))
            if (transposed.shape != (o.X.n_cols + o.fit_intercept, o.X.n_rows) or not o.transposed.offsets
                    or o.transposed.dtype != FM_FLOAT64 or any([each.rows is not None for each in problems])):
                raise ValueError("L1 descent needs all the rows, transposed, sparse and in float64")
        elif method == "descent":
            solver = &fm_dual_descent_solver
        cdef size_t n_units = max(o.n_classes, 1)
        for problem, max_iter in zip(problems, max_iters, strict=True):
            p.options, p.tol, p.score_unit, p.max_iter = o, problem.tol, problem.score_unit, max_iter
            p.n_rows = o.X.n_rows if problem.rows is None else len(problem.rows)
            if p.n_rows == 0 or (o.n_classes and not 0 <= problem.targets.min() <= problem.targets.max() < n_units):
                raise ValueError("a problem needs rows, and its classes must be in range")
            p.rows = indices_below(problem.rows, p.n_rows, o.X.n_rows)
            p.targets, p.costs = doubles(problem.targets, p.n_rows), doubles(problem.costs, p.n_rows)
            p.weights = writable_doubles(problem.weights, n_units * (o.X.n_cols + 1))
            p.multipliers = writable_doubles(problem.multipliers, n_units * p.n_rows)
            p.scores = writable_doubles(problem.scores, p.n_rows)
            p.base.cost = p.n_rows
            p.objective = p.duality_gap = np.nan
            p += 1
        self.begin(solver, n_threads)

    def results(self):
        cdef fm_linear_problem *p
        return [
            (STATUS_NAMES[p.base.status], p.base.iterations, p.base.distance, p.objective, p.duality_gap)
            for p in (<fm_linear_problem *>self.problems)[:self.count]
        ]
