# The solvers of linear machines, and the blocks of rows that Newton's method works on.

cdef extern from "linear/linear.h":
    ctypedef struct fm_linear_options:
        fm_matrix X, transposed
        const double *row_lengths
        c_bool classifies, squared, l1, fit_intercept, factorises
        double epsilon, intercept_penalty
        size_t n_classes, n_own_cores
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
                 transposed, uint64_t seed, size_t n_threads, size_t n_cores):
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
        o.n_own_cores = max(min(n_threads, n_cores) // max(count, 1), 1)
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


cdef extern from "linear/block.h" nogil:
    ctypedef struct fm_row_totals:
        double target_size, cost, longest_row
    ctypedef struct fm_loss_sums:
        double loss, complementarity, linear, quadratic, total, absolute_total, total_length
    ctypedef struct fm_derivatives:
        double slope, curvature
    ctypedef struct fm_free_counts:
        size_t n_free, n_switched
    ctypedef struct fm_losses:
        double softness
    ctypedef struct fm_square:
        size_t size, stride
    ctypedef struct fm_gram:
        const fm_matrix *X
        fm_square sums
        double *scratch
        size_t n_threads
    ctypedef struct fm_row_block:
        fm_losses losses
        fm_row_totals totals
        size_t n_threads, n_in_gram
        c_bool lacked_memory
    fm_square fm_gram_square(const fm_matrix *, double *)
    size_t fm_gram_scratch_size(const fm_matrix *)
    double fm_kkt_violation(const fm_losses *)
    void fm_losses_write(const fm_losses *, double, double *, double *)
    size_t fm_block_size(size_t)
    void fm_block_init(fm_row_block *, double *, const fm_linear_problem *, size_t, size_t, size_t)
    void fm_block_set_weights(fm_row_block *, const double *)
    void fm_block_add_dual_weights(fm_row_block *, double *)
    fm_loss_sums fm_block_sum_losses(const fm_row_block *)
    double fm_block_smooth(fm_row_block *, double, double, double *)
    void fm_block_set_direction(fm_row_block *, const double *)
    fm_derivatives fm_block_derivatives(const fm_row_block *, double)
    void fm_block_move(fm_row_block *, double, double *)
    fm_free_counts fm_block_list_free(fm_row_block *, c_bool)
    c_bool fm_block_add_gram(fm_row_block *, const fm_gram *, double)
    void fm_block_add_diagonal(const fm_row_block *, c_bool, double *)
    void fm_block_add_product(fm_row_block *, const double *, double *)

# The multiply-adds of a Gram matrix between two checks for Ctrl-C.
cdef double GRAM_STEP_COST = 3e8


@cython.no_gc_clear
cdef class Block:
    cdef fm_linear_options options
    cdef fm_linear_problem problem
    cdef fm_row_block block
    cdef size_t n_cols
    cdef bint has_free_list
    cdef object held

    def __cinit__(self, X, *, targets, costs, coef, bint classifies, bint squared, double epsilon,
                  size_t n_threads):
        cdef fm_linear_options *o = &self.options
        cdef fm_linear_problem *p = &self.problem
        held = view_of(X, &o.X)
        if not 1 <= n_threads <= FM_MAX_THREADS:
            raise ValueError(f"n_threads must be in [1, {FM_MAX_THREADS}], got {n_threads}")
        if o.X.offsets and not is_canonical(X, n_threads):
            raise ValueError("sparse rows must be CSR, with sorted columns and no duplicates")
        cdef size_t n = o.X.n_rows, size = fm_block_size(n)
        lengths, memory = row_lengths(X, n_threads), zeros(size)
        self.held, self.n_cols = (held, lengths, memory), o.X.n_cols
        o.row_lengths = doubles(lengths, n)
        o.classifies, o.squared, o.epsilon = classifies, squared, epsilon
        p.options, p.n_rows = o, n
        p.targets, p.costs = required_doubles(targets, n), required_doubles(costs, n)
        p.coef = <double *>required_doubles(coef, n)  # only read
        fm_block_init(&self.block, writable_doubles(memory, size), p, 0, n, n_threads)

    cdef object checked(self, sums):
        check_memory(not self.block.lacked_memory)
        return sums

    cdef int check_free_list(self) except -1:
        if not self.has_free_list:
            raise RuntimeError("list_free must be called first, and again after the rows move")
        return 0

    def totals(self):
        return self.block.totals

    def coef(self):
        coef = empty(self.problem.n_rows)
        fm_losses_write(&self.block.losses, 0, writable_doubles(coef, self.problem.n_rows), NULL)
        return coef

    def set_weights(self, weights):
        cdef const double *c_weights = required_doubles(weights, self.n_cols + 1)
        with nogil:
            fm_block_set_weights(&self.block, c_weights)

    def dual_weights(self):
        sums = zeros(self.n_cols)
        cdef double *c_sums = writable_doubles(sums, self.n_cols)
        self.has_free_list = False
        with nogil:
            fm_block_add_dual_weights(&self.block, c_sums)
        return self.checked(sums)

    def sum_losses(self):
        with nogil:
            sums = fm_block_sum_losses(&self.block)
        return sums

    def kkt_violation(self):
        with nogil:
            violation = fm_kkt_violation(&self.block.losses)
        return violation

    def smooth(self, double inverse_sigma, double max_curvature=np.inf):
        if not (self.block.losses.softness + inverse_sigma > 0 and max_curvature > 0):
            raise ValueError("a loss with kinks needs inverse_sigma > 0, and max_curvature must be > 0")
        change = zeros(self.n_cols)
        cdef double *c_change = writable_doubles(change, self.n_cols)
        self.has_free_list = False
        with nogil:
            total = fm_block_smooth(&self.block, inverse_sigma, max_curvature, c_change)
        return self.checked(change), total

    def set_direction(self, direction):
        cdef const double *c_direction = required_doubles(direction, self.n_cols + 1)
        with nogil:
            fm_block_set_direction(&self.block, c_direction)

    def derivatives(self, double step):
        with nogil:
            at = fm_block_derivatives(&self.block, step)
        return at.slope, at.curvature

    def move(self, double step):
        change = zeros(self.n_cols)
        cdef double *c_change = writable_doubles(change, self.n_cols)
        self.has_free_list = False
        with nogil:
            fm_block_move(&self.block, step, c_change)
        return self.checked(change)

    def list_free(self, bint only_switched=False):
        with nogil:
            counts = fm_block_list_free(&self.block, only_switched)
        self.has_free_list = True
        return counts.n_free, counts.n_switched

    def gram(self):
        self.check_free_list()
        cdef const fm_matrix *X = &self.options.X
        cdef fm_square shape = fm_gram_square(X, NULL)
        sums, scratch = zeros((shape.size, shape.stride)), zeros(fm_gram_scratch_size(X))
        cdef fm_gram gram = fm_gram(X, fm_gram_square(X, writable_doubles(sums, sums.size)),
                                    writable_doubles(scratch, scratch.size), self.block.n_threads)
        cdef bint is_done = False
        self.block.n_in_gram = 0
        while not is_done:
            with nogil:
                is_done = fm_block_add_gram(&self.block, &gram, GRAM_STEP_COST)
            PyErr_CheckSignals()
        upper = np.triu(sums[:, :shape.size])
        return upper + np.triu(upper, 1).T

    def diagonal(self):
        self.check_free_list()
        diagonal = zeros(self.n_cols + 1)
        cdef double *c_diagonal = writable_doubles(diagonal, self.n_cols + 1)
        with nogil:
            fm_block_add_diagonal(&self.block, False, c_diagonal)
        return diagonal

    def hessian_product(self, vector):
        self.check_free_list()
        product = zeros(self.n_cols + 1)
        cdef const double *c_vector = required_doubles(vector, self.n_cols + 1)
        cdef double *c_product = writable_doubles(product, self.n_cols + 1)
        with nogil:
            fm_block_add_product(&self.block, c_vector, c_product)
        return self.checked(product)


cdef const double *required_doubles(array, size_t count) except? NULL:
    if array is None:
        raise TypeError(f"expected an array of {count} values, got None")
    return doubles(array, count)
