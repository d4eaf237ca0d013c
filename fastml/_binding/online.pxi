# The solver of the perceptron rule and the delta rule.

cdef extern from "online/online.h":
    ctypedef enum fm_rule:
        FM_PERCEPTRON_RULE, FM_DELTA_RULE
    ctypedef enum fm_averaging:
        FM_NO_AVERAGE, FM_AVERAGE_ALL, FM_AVERAGE_EPOCH
    ctypedef struct fm_examples:
        fm_matrix X
        const int32_t *labels
        const double *targets
        size_t n_targets
        const double *weights
        const double *max_rates
        const double *centre_dots
        double centre_norm
    ctypedef struct fm_online_options:
        fm_rule rule
        fm_examples examples
        const fm_examples *evaluated
        size_t n_units, batch_size
        c_bool shuffle, keeps_best, records_path, ends_well
        uint64_t seed
        double rate, decay, l1_step, intercept_step, n_averaged, tol, divergence
        fm_averaging averaging
        int64_t max_iter, patience
    ctypedef struct fm_online_unit:
        int32_t target
        double class_weights[2]
        double loss_scale
        double *current
        double *sums
        double *result
        fm_status status
        int64_t n_epochs
        double *history
    ctypedef struct fm_online_problem:
        fm_problem base
        const fm_online_options *options
        fm_online_unit *units
        size_t n_units
    const fm_solver fm_online_solver
    size_t fm_history_width(const fm_online_options *)
    double fm_density(const fm_matrix *) nogil

cdef dict RULES = {"perceptron": FM_PERCEPTRON_RULE, "delta": FM_DELTA_RULE}
cdef dict AVERAGING = {None: FM_NO_AVERAGE, "all": FM_AVERAGE_ALL, "epoch": FM_AVERAGE_EPOCH}


cdef object view_of_examples(examples, fm_rule rule, size_t n_units, fm_examples *view):
    X, targets, weights, max_rates, centre_dots, view.centre_norm = examples
    held = view_of(X, &view.X)
    cdef size_t n_rows = view.X.n_rows
    if n_rows == 0:
        raise ValueError("an epoch needs at least one row")
    if rule == FM_PERCEPTRON_RULE:
        view.labels = <const int32_t *>address(targets, INT32, n_rows)
    else:
        view.targets, view.n_targets = doubles(targets, n_rows * n_units), n_units
    view.weights, view.max_rates = doubles(weights, n_rows), doubles(max_rates, n_rows)
    view.centre_dots = doubles(centre_dots, n_rows)
    return held, examples


cdef class Online(Solver):
    cdef fm_online_options options
    cdef fm_examples evaluated
    cdef fm_online_unit *units

    def __init__(self, examples, current, result, *, str rule, double rate, bint fit_intercept,
                 bint shuffle, uint64_t seed, int64_t max_iter, int64_t patience, tol, size_t n_threads,
                 loss_scales=None, judged=None, size_t batch_size=1, double decay=1,
                 double l1_step=0, averaging=None, sums=None, double n_averaged=0,
                 class_weights=None, bint keeps_best=False, bint records_path=False,
                 double divergence=1e300, double intercept_step=1, bint ends_well=False):
        cdef fm_online_options *o = &self.options
        cdef size_t u, n_units = len(current)
        o.rule, o.averaging, o.n_averaged = RULES[rule], AVERAGING[averaging], n_averaged
        self.held = [view_of_examples(examples, o.rule, n_units, &o.examples), current, result, sums]
        if judged is not None:
            self.held.append(view_of_examples(judged, o.rule, n_units, &self.evaluated))
            o.evaluated = &self.evaluated
            if (self.evaluated.X.n_cols != o.examples.X.n_cols or self.evaluated.X.dtype != o.examples.X.dtype
                    or (self.evaluated.X.offsets == NULL) != (o.examples.X.offsets == NULL)):
                raise ValueError("the judged rows are not laid out as the training rows")
        o.batch_size = min(batch_size, o.examples.X.n_rows)
        o.intercept_step = intercept_step if fit_intercept else 0
        o.shuffle, o.seed, o.keeps_best, o.records_path = shuffle, seed, keeps_best, records_path
        o.rate, o.decay, o.l1_step, o.divergence = rate, decay, l1_step, divergence
        o.max_iter, o.patience, o.tol = max_iter, patience, -1 if tol is None else tol
        o.ends_well = ends_well and judged is None and tol is not None

        cdef size_t width = o.examples.X.n_cols + 2
        cdef double *c_current = writable_doubles(current, n_units * width)
        cdef double *c_result = writable_doubles(result, n_units * width)
        cdef double *c_sums = writable_doubles(sums, n_units * width)
        cdef const double *c_scales = doubles(loss_scales, n_units)
        cdef const double *c_weights = doubles(class_weights, 2 * n_units)
        if o.averaging == FM_AVERAGE_ALL and not c_sums:
            raise ValueError("averaging needs the sums of the iterates")
        self.units = <fm_online_unit *>calloc(n_units, sizeof(fm_online_unit))
        check_memory(self.units != NULL)
        o.n_units = n_units
        for u in range(n_units):
            # A lone unit stands for the second of two classes.
            self.units[u].target = u + (n_units == 1 and o.examples.labels != NULL)
            self.units[u].class_weights[0] = c_weights[2 * u] if c_weights else 1
            self.units[u].class_weights[1] = c_weights[2 * u + 1] if c_weights else 1
            self.units[u].loss_scale = c_scales[u] if c_scales else 1
            self.units[u].current, self.units[u].result = c_current + u * width, c_result + u * width
            self.units[u].sums = c_sums + u * width if c_sums else NULL

        # Each group reads all the rows, so there are as few as keep the largest at its smallest.
        cdef size_t largest = (n_units + n_threads - 1) // n_threads
        cdef size_t group, n_groups = (n_units + largest - 1) // largest
        cdef fm_online_problem *p = <fm_online_problem *>self.allocate(n_groups, sizeof(fm_online_problem))
        for group in range(n_groups):
            p[group].options, p[group].base.cost = o, 1
            p[group].units = self.units + group * n_units // n_groups
            p[group].n_units = (group + 1) * n_units // n_groups - group * n_units // n_groups
        self.begin(&fm_online_solver, n_groups)

    @staticmethod
    def density(X):
        cdef fm_matrix view
        held = view_of(X, &view)
        with nogil:
            share = fm_density(&view)
        return share

    def results(self):
        cdef size_t u, size, width = fm_history_width(&self.options)
        statuses, histories = [], []
        for u in range(self.options.n_units):
            history, size = empty((self.units[u].n_epochs, width)), self.units[u].n_epochs * width
            if size:
                memcpy(writable_doubles(history, size), self.units[u].history, size * sizeof(double))
            statuses.append(STATUS_NAMES[self.units[u].status])
            histories.append(history)
        return statuses, histories

    def __dealloc__(self):
        fm_schedule_free(self.schedule)  # finishing writes to the units
        self.schedule = NULL
        cdef size_t u
        for u in range(self.options.n_units):
            free(self.units[u].history)
        free(self.units)
