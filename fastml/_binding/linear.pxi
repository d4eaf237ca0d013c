# The solvers of linear machines, and the blocks of rows that Newton's method works on.

cdef extern from "linear/blocks.h":
    ctypedef struct fm_row_totals:
        double target_size, cost, longest_row
    ctypedef struct fm_loss_sums:
        double loss, complementarity, linear, quadratic, total, absolute_total, total_length
    ctypedef struct fm_derivatives:
        double slope, curvature
    ctypedef struct fm_free_counts:
        size_t n_free, n_switched
    ctypedef struct fm_block_sums:
        fm_loss_sums losses
        fm_derivatives derivatives
        fm_free_counts counts
    enum: FM_PASS_OPEN, FM_PASS_REFRESH, FM_PASS_MOVE, FM_PASS_SMOOTH, FM_PASS_DIRECTION
    enum: FM_PASS_DERIVATIVES, FM_PASS_LIST, FM_PASS_GRAM, FM_PASS_DIAGONAL, FM_PASS_PRODUCT
    enum: FM_ASKED, FM_ANSWERED
    ctypedef struct fm_pass:
        int kind
        const double *input
        double step, inverse_sigma, max_curvature
        c_bool only_switched, only_intercept
        double *total
        size_t n_entries
    ctypedef struct fm_exchange:
        int stage
        fm_pass request "pass"
        fm_block_sums sums
        fm_row_totals totals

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
        fm_exchange *exchange
    const fm_solver fm_newton_solver, fm_dual_descent_solver, fm_l1_descent_solver
    const fm_solver fm_crammer_singer_solver

cdef extern from "linear/team.h":
    enum: FM_MAX_TEAM
    ctypedef struct fm_team:
        fm_problem base
        fm_linear_problem *members
        size_t count
    const fm_solver fm_team_solver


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
        if solver == &fm_dual_descent_solver and not o.X.offsets and not whole.rows:
            self.begin_in_teams(n_threads, min(n_threads, n_cores))
        else:
            self.begin(solver, n_threads)

    cdef int begin_in_teams(self, size_t n_threads, size_t n_cores) except -1:
        """Makes as few teams as give each core the same number."""
        cdef size_t i, most = n_cores * FM_MAX_TEAM
        cdef size_t count = min((self.count + most - 1) // most * n_cores, self.count)
        memory = np.zeros(count * sizeof(fm_team), np.uint8)
        self.held.append(memory)
        cdef fm_team *teams = <fm_team *>address(memory, memory.dtype, len(memory), True)
        for i in range(count):
            teams[i].members = <fm_linear_problem *>self.problems + i * self.count // count
            teams[i].count = (i + 1) * self.count // count - i * self.count // count
            teams[i].base.cost = teams[i].count
        self.schedule = fm_schedule_new(
            &fm_team_solver, teams, sizeof(fm_team), count, n_threads, n_threads)
        return check_memory(self.schedule != NULL)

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


@cython.no_gc_clear
cdef class RemoteNewton:
    cdef fm_linear_options options
    cdef fm_linear_problem problem
    cdef fm_exchange exchange
    cdef void *state
    cdef object weights

    def __cinit__(self, weights, *, size_t n_rows, double tol, int64_t max_iter, bint squared,
                  bint fit_intercept, double intercept_penalty, bint factorises, size_t n_threads):
        cdef fm_linear_options *o = &self.options
        cdef fm_linear_problem *p = &self.problem
        if not (n_rows and len(weights) > 1 and 1 <= n_threads <= FM_MAX_THREADS):
            raise ValueError("Newton's method needs rows, columns and threads")
        o.X.n_cols, o.squared, o.factorises, o.n_own_cores = len(weights) - 1, squared, factorises, 1
        o.fit_intercept, o.intercept_penalty = fit_intercept, intercept_penalty
        p.options, p.exchange, p.n_rows, p.tol, p.max_iter = o, &self.exchange, n_rows, tol, max_iter
        self.weights, p.weights = weights, writable_doubles(weights, len(weights))
        p.objective = p.duality_gap = NAN
        self.state = fm_newton_solver.start(&p.base, n_threads)
        check_memory(self.state != NULL)

    def __dealloc__(self):
        if self.state:
            fm_newton_solver.finish(self.state)

    def step(self):
        if self.problem.base.status == FM_RUNNING:
            with nogil:
                self.problem.base.status = fm_newton_solver.step(self.state)
        return self.problem.base.status

    def figures(self):
        return self.problem.base.iterations, self.problem.objective, self.problem.duality_gap

    def request(self):
        if self.exchange.stage != FM_ASKED:
            return None
        cdef fm_pass p = self.exchange.request
        cdef size_t size = self.options.X.n_cols + 1
        vector = empty(size) if p.input else None
        if p.input:
            fm_copy_values(p.input, size, writable_doubles(vector, size), 1)
        return {
            FM_PASS_OPEN: ("open",),
            FM_PASS_REFRESH: ("refresh", vector),
            FM_PASS_MOVE: ("move", p.step),
            FM_PASS_SMOOTH: ("smooth", p.inverse_sigma, p.max_curvature),
            FM_PASS_DIRECTION: ("direction", vector),
            FM_PASS_DERIVATIVES: ("derivatives", p.step),
            FM_PASS_LIST: ("list", p.only_switched),
            FM_PASS_GRAM: ("gram",),
            FM_PASS_DIAGONAL: ("diagonal",),
            FM_PASS_PRODUCT: ("product", vector),
        }[p.kind]

    def answer(self, dict sums):
        cdef fm_exchange *e = &self.exchange
        if e.stage != FM_ASKED:
            raise RuntimeError("no pass has been asked for")
        cdef fm_pass p = e.request
        if p.kind == FM_PASS_OPEN:
            e.totals = sums
        elif p.kind == FM_PASS_REFRESH or p.kind == FM_PASS_MOVE:
            e.sums.losses = sums
        elif p.kind == FM_PASS_SMOOTH:
            e.sums.losses.total = sums["total"]
        elif p.kind == FM_PASS_DERIVATIVES:
            e.sums.derivatives, e.request.step = sums, sums["step"]
        elif p.kind == FM_PASS_LIST:
            e.sums.counts = sums
        cdef size_t j
        cdef const double *entries
        if p.total:
            array = sums["array"]
            if p.kind == FM_PASS_GRAM:
                array = np.pad(array, [(0, 0), (0, p.n_entries // len(array) - len(array))])
            entries = required_doubles(array, p.n_entries)
            for j in range(p.n_entries - 1 if p.only_intercept else 0, p.n_entries):
                p.total[j] += entries[j]
        e.stage = FM_ANSWERED


cdef extern from "linear/block.h" nogil:
    ctypedef struct fm_losses:
        size_t n_rows, count
        double epsilon, softness
        double *targets
        double *costs
        double *lower
        double *upper
        double *errors
        double *multipliers
        double *lengths
    ctypedef struct fm_smoothing:
        const double *offsets
        double gain
        const double *gains
    ctypedef struct fm_square:
        size_t size, stride
    ctypedef struct fm_gram:
        const fm_matrix *X
        fm_square sums
        double *scratch
        size_t n_threads
    ctypedef struct fm_row_block:
        fm_losses losses
        fm_smoothing smoothing
        const fm_linear_problem *problem
        double *offsets
        double *gains
        double *changes
        double *scratch
        double *factors
        c_bool *is_free
        c_bool *was_free
        int32_t *listed
        size_t n_threads, n_listed, n_in_gram
        c_bool lacked_memory
    fm_square fm_gram_square(const fm_matrix *, double *)
    size_t fm_gram_scratch_size(const fm_matrix *)
    enum: FM_LOSS_ARRAYS, FM_LOSS_PADDING
    size_t fm_round_up(size_t, size_t)
    size_t fm_array_stride(size_t)
    fm_row_totals fm_losses_init(fm_losses *, double *, const fm_linear_problem *, size_t, size_t,
                                 const int32_t *)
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


# Fresh pages cost a block more than its arithmetic on them, so this many freed arrays are kept for
# reuse: about what one task allocates. The arrays in use hold that pool, and it goes with the last.
cdef size_t SPARE_ARRAYS = 12
cdef object spare_pools = weakref.WeakValueDictionary()


cdef object recycled(size_t count):
    """As `empty`."""
    pool = spare_pools.setdefault("pool", deque(maxlen=SPARE_ARRAYS))
    try:
        memory = pool.pop()
    except IndexError:
        memory = None
    if memory is None or not count <= len(memory) <= 2 * count:
        memory = empty(count)
    array = np.frombuffer(memory.data, FLOAT64, count)
    weakref.finalize(array, pool.append, memory)
    return array


def open_block(X, *, targets, costs, coef, bint classifies, bint squared, double epsilon):
    cdef fm_linear_options o
    cdef fm_linear_problem p
    cdef fm_losses losses
    held = view_of(X, &o.X)
    if o.X.offsets and not is_canonical(X):
        raise ValueError("sparse rows must be CSR, with sorted columns and no duplicates")
    cdef size_t n = o.X.n_rows
    lengths, memory = row_lengths(X, 1), zeros((FM_LOSS_ARRAYS, fm_array_stride(n)))
    o.row_lengths = doubles(lengths, n)
    o.classifies, o.squared, o.epsilon, o.n_classes = classifies, squared, epsilon, 0
    p.options, p.n_rows, p.rows = &o, n, NULL
    p.targets, p.costs = required_doubles(targets, n), required_doubles(costs, n)
    p.coef = <double *>required_doubles(coef, n)  # only read
    cdef double *c_memory = writable_doubles(memory, memory.size)
    with nogil:
        totals = fm_losses_init(&losses, c_memory, &p, 0, n, NULL)
    names = "targets", "costs", "lower", "upper", "errors", "multipliers", "lengths"
    state, nothing = dict(zip(names, memory[:, :losses.count])), zeros(losses.count)
    state.update(offsets=nothing, changes=nothing, gains=None, was_free=zeros(losses.count, bool))
    state.update(epsilon=epsilon, softness=losses.softness, gain=0.0, listed=None, factors=None)
    return state, totals


@cython.no_gc_clear
cdef class Block:
    cdef fm_linear_options options
    cdef fm_linear_problem problem
    cdef fm_row_block block
    cdef size_t n_cols, count
    cdef readonly dict state
    cdef object held

    def __cinit__(self, X, dict state not None):
        self.held = view_of(X, &self.options.X)
        self.problem.options, self.block.problem, self.block.n_threads = &self.options, &self.problem, 1
        self.n_cols, self.block.losses.n_rows = self.options.X.n_cols, self.options.X.n_rows
        self.count = self.block.losses.count = fm_round_up(self.options.X.n_rows, FM_LOSS_PADDING)
        self.state = state
        self.change({})

    cdef double *array(self, name) except? NULL:
        return <double *>required_doubles(self.state[name], self.count)

    cdef int change(self, dict changes) except -1:
        """Points C at a new state. Any array that C is to write must be among the changes."""
        cdef fm_row_block *b = &self.block
        cdef fm_losses *l = &b.losses
        self.state = state = self.state | changes
        l.epsilon, l.softness, b.smoothing.gain = state["epsilon"], state["softness"], state["gain"]
        l.targets, l.costs, l.lengths = self.array("targets"), self.array("costs"), self.array("lengths")
        l.lower, l.upper = self.array("lower"), self.array("upper")
        l.errors, l.multipliers = self.array("errors"), self.array("multipliers")
        b.smoothing.offsets = b.offsets = self.array("offsets")
        b.smoothing.gains = b.gains = <double *>doubles(state["gains"], self.count)
        b.changes = self.array("changes")
        return 0

    cdef object new_array(self):
        """For C to fill in. Only its padding is set."""
        array = recycled(self.count)
        array[self.options.X.n_rows:] = 0
        return array

    cdef object copy_of(self, name):
        array = recycled(self.count)
        array[:] = self.state[name]
        return array

    cdef object new_list(self):
        """Room for C to list rows in, which is to be held meanwhile."""
        listed, factors = recycled(self.count).view(INT32)[:self.count], recycled(self.count)
        self.block.listed = <int32_t *>address(listed, INT32, self.count, True)
        self.block.factors = writable_doubles(factors, self.count)
        return listed, factors

    cdef object new_scratch(self):
        scratch = recycled(self.count)
        self.block.scratch = writable_doubles(scratch, self.count)
        return scratch

    cdef int use_free_list(self) except -1:
        if self.state["listed"] is None:
            raise RuntimeError("list_free must be called first, and again after the rows move")
        cdef size_t n = len(self.state["listed"])
        self.block.listed = <int32_t *>indices_below(self.state["listed"], n, self.options.X.n_rows)
        self.block.factors, self.block.n_listed = <double *>required_doubles(self.state["factors"], n), n
        return 0

    cdef object checked(self, sums):
        check_memory(not self.block.lacked_memory)
        return sums

    def set_weights(self, weights):
        cdef const double *c_weights = required_doubles(weights, self.n_cols + 1)
        self.change({"errors": self.new_array()})
        with nogil:
            fm_block_set_weights(&self.block, c_weights)

    def dual_weights(self):
        sums, held = zeros(self.n_cols), self.new_list()
        cdef double *c_sums = writable_doubles(sums, self.n_cols)
        with nogil:
            fm_block_add_dual_weights(&self.block, c_sums)
        return self.checked(sums)

    def sum_losses(self):
        with nogil:
            sums = fm_block_sum_losses(&self.block)
        return sums

    def smooth(self, double inverse_sigma, double max_curvature=np.inf):
        if not (self.block.losses.softness + inverse_sigma > 0 and max_curvature > 0):
            raise ValueError("a loss with kinks needs inverse_sigma > 0, and max_curvature must be > 0")
        change, multipliers, held = zeros(self.n_cols), self.new_scratch(), self.new_list()
        cdef double *c_change = writable_doubles(change, self.n_cols)
        gains = None if max_curvature == np.inf else self.new_array()
        self.change({"errors": self.copy_of("errors"), "offsets": self.new_array(), "gains": gains})
        with nogil:
            total = fm_block_smooth(&self.block, inverse_sigma, max_curvature, c_change)
        self.change(dict(multipliers=multipliers, gain=self.block.smoothing.gain, listed=None, factors=None))
        return self.checked(change), total

    def set_direction(self, direction):
        cdef const double *c_direction = required_doubles(direction, self.n_cols + 1)
        self.change({"changes": self.new_array()})
        with nogil:
            fm_block_set_direction(&self.block, c_direction)

    def derivatives(self, double step):
        with nogil:
            at = fm_block_derivatives(&self.block, step)
        return at

    def move(self, double step):
        change, multipliers, held = zeros(self.n_cols), self.new_scratch(), self.new_list()
        cdef double *c_change = writable_doubles(change, self.n_cols)
        self.change({"errors": self.copy_of("errors")})
        with nogil:
            fm_block_move(&self.block, step, c_change)
        self.change(dict(multipliers=multipliers, listed=None, factors=None))
        return self.checked(change)

    def list_free(self, bint only_switched=False):
        was_free, is_free = self.state["was_free"].copy(), empty(self.count, bool)
        self.block.was_free = <c_bool *>address(was_free, is_free.dtype, self.count, True)
        self.block.is_free = <c_bool *>address(is_free, is_free.dtype, self.count, True)
        listed, factors = self.new_list()
        with nogil:
            counts = fm_block_list_free(&self.block, only_switched)
        cdef size_t n = self.block.n_listed
        self.change(dict(was_free=was_free, listed=listed[:n].copy(), factors=factors[:n].copy()))
        return counts

    def gram(self):
        self.use_free_list()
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
        self.use_free_list()
        diagonal = zeros(self.n_cols + 1)
        cdef double *c_diagonal = writable_doubles(diagonal, self.n_cols + 1)
        with nogil:
            fm_block_add_diagonal(&self.block, False, c_diagonal)
        return diagonal

    def hessian_product(self, vector):
        self.use_free_list()
        product, held = zeros(self.n_cols + 1), self.new_scratch()
        cdef const double *c_vector = required_doubles(vector, self.n_cols + 1)
        cdef double *c_product = writable_doubles(product, self.n_cols + 1)
        with nogil:
            fm_block_add_product(&self.block, c_vector, c_product)
        return self.checked(product)


cdef const double *required_doubles(array, size_t count) except? NULL:
    if array is None:
        raise TypeError(f"expected an array of {count} values, got None")
    return doubles(array, count)
