# The solver of the perceptron rule, the delta rule and stochastic gradient descent.

cdef extern from "online/online.h":
    ctypedef enum fm_loss_kind:
        FM_MISTAKES, FM_HINGE, FM_SQUARED_ERROR, FM_LOG_LOSS, FM_SHORTFALL, FM_DISTANCE
    ctypedef struct fm_row_loss:
        fm_loss_kind kind
        double margin, curvature, max_slope
        c_bool aggressive, counts_alike, is_unwatched
    ctypedef struct fm_drift:
        double scale, scale_sum, l1
    ctypedef struct fm_drift_total:
        pass
    ctypedef struct fm_columns:
        size_t n_units
        double *weights
        double *sums
        int32_t *ages
        const fm_drift_total *totals
        int32_t n_calls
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
        fm_row_loss loss
        fm_examples examples
        const fm_examples *evaluated
        size_t n_units, batch_size
        c_bool shuffle, keeps_best, records_path, records_updates, ends_well
        c_bool l1_on_zeros, tracks_objective, slows_down
        uint64_t seed, n_unaveraged
        double rate, clock, power, l2, l1, intercept_step, n_averaged, tol, divergence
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
        double *updates
        size_t n_updates
    ctypedef struct fm_online_problem:
        fm_problem base
        const fm_online_options *options
        fm_online_unit *units
        size_t n_units
        fm_drift drift
    const fm_solver fm_online_solver
    size_t fm_history_width(const fm_online_options *)
    double fm_density(const fm_matrix *) nogil
    size_t fm_stored_columns(const fm_matrix *, int32_t *, int32_t *) nogil
    void fm_read_columns(const fm_columns *, const int32_t *, size_t, size_t, double *, double *)
    void fm_write_columns(const fm_columns *, const int32_t *, size_t, size_t, const double *, const double *)

cdef dict ROW_LOSSES = {"mistakes": FM_MISTAKES, "hinge": FM_HINGE, "squared_error": FM_SQUARED_ERROR,
                        "log": FM_LOG_LOSS, "shortfall": FM_SHORTFALL, "distance": FM_DISTANCE}
cdef dict AVERAGING = {None: FM_NO_AVERAGE, "all": FM_AVERAGE_ALL, "epoch": FM_AVERAGE_EPOCH}


cdef object view_of_examples(examples, bint has_labels, size_t n_units, fm_examples *view):
    X, targets, weights, max_rates, centre_dots, view.centre_norm = examples
    held = view_of(X, &view.X)
    cdef size_t n_rows = view.X.n_rows
    if n_rows == 0:
        raise ValueError("an epoch needs at least one row")
    if has_labels:
        view.labels = <const int32_t *>address(targets, INT32, n_rows)
    else:
        view.targets, view.n_targets = doubles(targets, n_rows * n_units), n_units
    view.weights, view.max_rates = doubles(weights, n_rows), doubles(max_rates, n_rows)
    view.centre_dots = doubles(centre_dots, n_rows)
    return held, examples


cdef object copy_of_entries(const double *entries, size_t count, size_t width):
    copy = empty((count, width))
    if count:
        memcpy(writable_doubles(copy, count * width), entries, count * width * sizeof(double))
    return copy


def stored_columns(X):
    """Those in which a CSR matrix stores anything, and each stored value's place among them."""
    cdef fm_matrix view
    held = view_of(X, &view)
    cdef size_t count, n_stored = view.offsets[view.n_rows]
    columns, places = empty(n_stored, INT32), empty(n_stored, INT32)
    cdef int32_t *c_columns = <int32_t *>address(columns, INT32, n_stored, True)
    cdef int32_t *c_places = <int32_t *>address(places, INT32, n_stored, True)
    with nogil:
        count = fm_stored_columns(&view, c_columns, c_places)
    check_memory(count <= n_stored)
    return columns[:count], places


def move_columns(kept, int32_t n_calls, columns, weights, sums, bint writes):
    """Reads or writes the columns of `kept`. It holds the GIL, so none is seen half written."""
    kept_weights, kept_sums, ages, totals = kept
    cdef fm_columns c
    cdef size_t n_cols, count = len(columns), width = weights.shape[1]
    n_cols, c.n_units = kept_weights.shape
    if not 0 <= n_calls < len(totals) or width < count or (sums is not None and kept_sums is None):
        raise ValueError("the columns do not fit the weights that are kept")
    c.weights = writable_doubles(kept_weights, n_cols * c.n_units)
    c.sums = writable_doubles(kept_sums, n_cols * c.n_units)
    c.ages, c.n_calls = <int32_t *>address(ages, INT32, n_cols, True), n_calls
    c.totals = <const fm_drift_total *>doubles(totals, 4 * len(totals))
    cdef const int32_t *c_columns = indices_below(columns, count, n_cols)
    cdef double *c_weights = writable_doubles(weights, c.n_units * width)
    cdef double *c_sums = writable_doubles(sums, c.n_units * width)
    if writes:
        fm_write_columns(&c, c_columns, count, width, c_weights, c_sums)
    else:
        fm_read_columns(&c, c_columns, count, width, c_weights, c_sums)


cdef class Online(Solver):
    cdef fm_online_options options
    cdef fm_examples evaluated
    cdef fm_online_unit *units

    def __init__(self, examples, current, result, *, loss, double rate, bint fit_intercept,
                 bint shuffle, uint64_t seed, int64_t max_iter, int64_t patience, tol, size_t n_threads,
                 loss_scales=None, judged=None, size_t batch_size=1, double clock=1, double power=0,
                 double l2=0, double l1=0, bint l1_on_zeros=False, averaging=None, sums=None,
                 double n_averaged=0, uint64_t n_unaveraged=0, bint tracks_objective=False,
                 bint slows_down=False, bint records_updates=False, bint is_unwatched=False,
                 class_weights=None, bint keeps_best=False, bint records_path=False,
                 double divergence=1e300, double intercept_step=1, bint ends_well=False):
        cdef fm_online_options *o = &self.options
        cdef size_t u, n_units = len(current)
        kind, o.loss.margin, o.loss.curvature, o.loss.max_slope, o.loss.aggressive = loss
        o.loss.is_unwatched, o.loss.counts_alike = is_unwatched, tracks_objective
        o.loss.kind, o.averaging = ROW_LOSSES[kind], AVERAGING[averaging]
        o.n_averaged, o.n_unaveraged = n_averaged, n_unaveraged
        cdef bint has_labels = o.loss.kind <= FM_HINGE or (
            o.loss.kind != FM_SQUARED_ERROR and examples[1].dtype == INT32)
        self.held = [view_of_examples(examples, has_labels, n_units, &o.examples), current, result, sums]
        if judged is not None:
            self.held.append(view_of_examples(judged, has_labels, n_units, &self.evaluated))
            o.evaluated = &self.evaluated
            if (self.evaluated.X.n_cols != o.examples.X.n_cols or self.evaluated.X.dtype != o.examples.X.dtype
                    or (self.evaluated.X.offsets == NULL) != (o.examples.X.offsets == NULL)):
                raise ValueError("the judged rows are not laid out as the training rows")
        o.batch_size = min(batch_size, o.examples.X.n_rows)
        o.intercept_step = intercept_step if fit_intercept else 0
        o.shuffle, o.seed, o.keeps_best, o.records_path = shuffle, seed, keeps_best, records_path
        o.rate, o.clock, o.power, o.divergence = rate, clock, power, divergence
        o.l2, o.l1, o.l1_on_zeros, o.records_updates = l2, l1, l1_on_zeros, records_updates
        o.tracks_objective, o.slows_down = tracks_objective, slows_down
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
        cdef size_t largest = 1 if slows_down else (n_units + n_threads - 1) // n_threads
        cdef size_t group, n_groups = (n_units + largest - 1) // largest
        cdef fm_online_problem *p = <fm_online_problem *>self.allocate(n_groups, sizeof(fm_online_problem))
        for group in range(n_groups):
            p[group].options, p[group].base.cost = o, 1
            p[group].units = self.units + group * n_units // n_groups
            p[group].n_units = (group + 1) * n_units // n_groups - group * n_units // n_groups
        n_threads = min(n_threads, n_groups)
        self.begin(&fm_online_solver, n_threads, n_threads)

    @staticmethod
    def density(X):
        cdef fm_matrix view
        held = view_of(X, &view)
        with nogil:
            share = fm_density(&view)
        return share

    def results(self):
        cdef size_t u, width = fm_history_width(&self.options)
        cdef fm_online_unit *unit
        statuses, histories, updates = [], [], []
        for u in range(self.options.n_units):
            unit = &self.units[u]
            statuses.append(STATUS_NAMES[unit.status])
            histories.append(copy_of_entries(unit.history, unit.n_epochs, width))
            if self.options.records_updates:
                updates.append(copy_of_entries(unit.updates, unit.n_updates, self.options.examples.X.n_cols + 4))
        cdef fm_drift drift = (<fm_online_problem *>self.problems).drift
        return statuses, histories, updates, (drift.scale, drift.scale_sum, drift.l1)

    def __dealloc__(self):
        fm_schedule_free(self.schedule)  # finishing writes to the units
        self.schedule = NULL
        cdef size_t u
        for u in range(self.options.n_units):
            free(self.units[u].history)
            free(self.units[u].updates)
        free(self.units)
