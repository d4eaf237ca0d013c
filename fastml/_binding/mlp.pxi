# A multilayer perceptron, and one pass of it over the rows.

from libc.string cimport memset

cdef extern from "mlp/trainer.h" nogil:
    ctypedef enum fm_loss:
        FM_SOFTMAX_LOSS, FM_LOGISTIC_LOSS, FM_POISSON_LOSS, FM_SQUARED_LOSS, FM_ABSOLUTE_LOSS
        FM_HUBER_LOSS
    ctypedef enum fm_optimiser:
        FM_GRADIENT_ONLY, FM_SGD, FM_NESTEROV, FM_ADAM
    ctypedef enum fm_vector:
        FM_PARAMETERS, FM_GRADIENT, FM_FIRST_MOMENTS, FM_SECOND_MOMENTS
    ctypedef struct fm_layer:
        size_t fan_in, fan_out
    ctypedef struct fm_network:
        fm_dtype dtype
        int activation
        fm_loss loss
        double huber_delta
        c_bool is_bfloat16
        size_t n_layers
        fm_layer *layers
    ctypedef struct fm_batch:
        const fm_matrix *X
        const int32_t *labels
        const void *targets
        const double *weights
        const double *column_units
        const double *target_scales
        c_bool training
        double dropout
    ctypedef struct fm_update:
        fm_optimiser optimiser
        double rate, momentum, second_momentum, epsilon
    ctypedef struct fm_trainer:
        fm_network network
    ctypedef struct fm_epoch:
        fm_problem base
        fm_trainer *trainer
        fm_batch data
        int32_t *order
        size_t n_rows, batch_size, n_done
        c_bool shuffle
        uint64_t seed
        fm_update update
        double alpha, data_loss, penalty_loss
        int64_t n_steps
        void *outputs
        double *output_losses
    fm_trainer *fm_trainer_new(fm_network, const int64_t *, size_t, c_bool, c_bool, size_t)
    void fm_trainer_free(fm_trainer *)
    c_bool fm_trainer_copy(fm_trainer *, fm_vector, size_t, void *, void *, c_bool, size_t)
    c_bool fm_trainer_borrow(fm_trainer *, size_t, const void *, const void *)
    const fm_solver fm_epoch_solver

cdef extern from "mlp/nonzeros.h" nogil:
    c_bool fm_weigh_nonzeros(const fm_matrix *, const double *, const int32_t *, size_t, double *, size_t)

ACTIVATIONS = numbered(fm_simd_for(FM_FLOAT64).activation_names)
cdef dict LOSSES = {
    "softmax": FM_SOFTMAX_LOSS, "logistic": FM_LOGISTIC_LOSS, "poisson": FM_POISSON_LOSS,
    "squared_error": FM_SQUARED_LOSS, "absolute_error": FM_ABSOLUTE_LOSS, "huber": FM_HUBER_LOSS,
}
cdef dict OPTIMISERS = {
    "gradient": FM_GRADIENT_ONLY, "sgd": FM_SGD, "nesterov": FM_NESTEROV, "adam": FM_ADAM,
}
cdef dict VECTORS = {
    "parameters": FM_PARAMETERS, "gradient": FM_GRADIENT, "first_moments": FM_FIRST_MOMENTS,
    "second_moments": FM_SECOND_MOMENTS,
}


def weigh_nonzeros(X, weights, columns, size_t n_threads):
    cdef fm_matrix view
    held = view_of(X, &view)
    if view.offsets or weights is None:
        raise ValueError("expected dense rows and their weights")
    cdef size_t count = len(columns)
    cdef const int32_t *c_columns = indices_below(columns, count, view.n_cols)
    cdef const double *c_weights = doubles(weights, view.n_rows)
    sums = zeros(count)
    cdef double *c_sums = writable_doubles(sums, count)
    with nogil:
        enough = fm_weigh_nonzeros(&view, c_weights, c_columns, count, c_sums, n_threads)
    check_memory(enough)
    return sums


# Python acts on Ctrl-C between slices.
cdef double PREDICTING_SLICE_SECONDS = 0.04


cdef fm_trainer *new_trainer(fm_network shape, sizes, size_t batch_size, bint sparse, bint learns,
                             size_t n_threads) except NULL:
    cdef size_t i, count = len(sizes)
    cdef int64_t *c_sizes = <int64_t *>calloc(count + 1, sizeof(int64_t))
    check_memory(c_sizes != NULL)
    cdef bint is_valid = count > 1 and batch_size > 0
    try:
        for i in range(count):
            c_sizes[i] = sizes[i]
            is_valid = is_valid and 0 < c_sizes[i] <= INT32_MAX
        if not is_valid:
            raise ValueError(f"a network's layers need between 1 and {INT32_MAX} units, got {sizes}")
        shape.n_layers = count - 1
        trainer = fm_trainer_new(shape, c_sizes, batch_size, sparse, learns, n_threads)
    except OverflowError:
        raise ValueError(f"a network's layers are too large: {sizes}") from None
    finally:
        free(c_sizes)
    check_memory(trainer != NULL)
    return trainer


cdef object checked_layer(values, dtype, Py_ssize_t n_rows, Py_ssize_t n_cols, void **start):
    """A contiguous array of this type and shape, and its address. 0 rows mean a vector."""
    cdef Py_buffer view
    array = ascontiguousarray(values, dtype)
    PyObject_GetBuffer(array, &view, PyBUF_C_CONTIGUOUS)
    cdef bint fits = (view.ndim == (2 if n_rows else 1) and view.shape[view.ndim - 1] == n_cols
                      and view.shape[0] == (n_rows or n_cols))
    start[0] = view.buf
    PyBuffer_Release(&view)
    if not fits:
        shape = f"({n_rows}, {n_cols})" if n_rows else f"({n_cols},)"
        raise ValueError(f"expected weights or biases of shape {shape}, got {array.shape}")
    return array


cdef list copy_layers(fm_trainer *trainer, fm_vector which, weights, biases, bint inwards,
                      bint may_borrow, size_t n_threads):
    """Returns the arrays that must be held for as long as the trainer borrows from them."""
    cdef size_t i, n_layers = trainer.network.n_layers
    cdef fm_layer *layers = trainer.network.layers
    cdef void *c_weights
    cdef void *c_biases
    if not len(weights) == len(biases) == n_layers:
        raise ValueError(f"expected weights and biases for {n_layers} layers")
    dtype, held = FLOAT32 if trainer.network.dtype == FM_FLOAT32 else FLOAT64, []
    for i in range(n_layers):
        held.append(checked_layer(weights[i], dtype, layers[i].fan_in, layers[i].fan_out, &c_weights))
        held.append(checked_layer(biases[i], dtype, 0, layers[i].fan_out, &c_biases))
        if not (may_borrow and fm_trainer_borrow(trainer, i, c_weights, c_biases)):
            check_memory(fm_trainer_copy(trainer, which, i, c_weights, c_biases, inwards, n_threads))
    return held


def network_outputs(weights, biases, activation, loss, X, size_t n_threads):
    """The outputs in the type of X, and whether they are all finite."""
    cdef fm_matrix view
    cdef fm_epoch epoch
    cdef fm_schedule *schedule = NULL
    cdef fm_status status = FM_RUNNING
    held = view_of(X, &view)
    cdef size_t n_inputs = len(weights[0])
    if n_inputs != view.n_cols:
        raise ValueError(f"X has {view.n_cols} features, but the weights are for {n_inputs}")
    cdef list sizes = [n_inputs]
    for values in biases:
        sizes.append(len(values))
    cdef size_t count = view.n_rows * <size_t>sizes[-1]
    cdef fm_network shape = fm_network(
        dtype=view.dtype, activation=ACTIVATIONS[activation], loss=LOSSES[loss], huber_delta=1,
        is_bfloat16=False, n_layers=0, layers=NULL)
    memset(&epoch, 0, sizeof(epoch))
    epoch.data.X, epoch.n_rows, epoch.batch_size = &view, view.n_rows, view.n_rows
    epoch.trainer = new_trainer(shape, sizes, view.n_rows, view.offsets != NULL, False, n_threads)
    try:
        borrowed = copy_layers(epoch.trainer, FM_PARAMETERS, weights, biases, True, True, n_threads)
        dtype = FLOAT32 if view.dtype == FM_FLOAT32 else FLOAT64
        outputs = empty((view.n_rows, sizes[-1]), dtype)
        epoch.outputs = address(outputs, dtype, count, True)
        schedule = fm_schedule_new(&fm_epoch_solver, &epoch, sizeof(epoch), 1, n_threads, 1)
        check_memory(schedule != NULL)
        while status == FM_RUNNING:
            PyErr_CheckSignals()
            with nogil:
                status = fm_schedule_advance(schedule, PREDICTING_SLICE_SECONDS)
        check_memory(status != FM_NO_MEMORY)
    finally:
        fm_schedule_free(schedule)
        fm_trainer_free(epoch.trainer)
    return outputs, fm_all_finite(epoch.outputs, view.dtype, count, n_threads)


cdef class Network:
    """One that learns."""
    cdef fm_trainer *trainer
    cdef readonly tuple sizes
    cdef readonly object dtype
    cdef bint sparse
    cdef size_t n_threads

    def __cinit__(self, tuple sizes, dtype, str activation, str loss, double huber_delta,
                  size_t batch_size, bint sparse, size_t n_threads, bint is_bfloat16=False):
        if is_bfloat16 and not (fm_has_feature(FM_BF16) and dtype == FLOAT32 and not sparse):
            raise ValueError("bfloat16 needs its instruction and a dense float32 network")
        cdef fm_network shape = fm_network(
            dtype=c_dtype(dtype), activation=ACTIVATIONS[activation], loss=LOSSES[loss],
            huber_delta=huber_delta, is_bfloat16=is_bfloat16, n_layers=0, layers=NULL)
        self.sizes, self.dtype, self.sparse, self.n_threads = sizes, dtype, sparse, n_threads
        self.trainer = new_trainer(shape, sizes, batch_size, sparse, True, n_threads)

    def write(self, str vector, weights, biases):
        copy_layers(self.trainer, VECTORS[vector], weights, biases, True, False, self.n_threads)

    def read(self, str vector):
        weights = [empty(shape, self.dtype) for shape in zip(self.sizes, self.sizes[1:])]
        biases = [empty(size, self.dtype) for size in self.sizes[1:]]
        copy_layers(self.trainer, VECTORS[vector], weights, biases, False, False, self.n_threads)
        return weights, biases

    def __dealloc__(self):
        fm_trainer_free(self.trainer)


cdef class Epoch(Solver):
    cdef fm_matrix X
    cdef fm_epoch *epoch

    def __init__(self, Network network not None, X, size_t n_threads, *, targets=None, weights=None,
                 order=None, outputs=None, tuple step=None, size_t batch_size=INT32_MAX,
                 double alpha=0, double dropout=0, bint shuffle=False, uint64_t seed=0,
                 int64_t n_steps=0, column_units=None, target_scales=None, output_losses=None):
        cdef fm_epoch *e = <fm_epoch *>self.allocate(1, sizeof(fm_epoch))
        self.epoch = e
        self.held = (network, view_of(X, &self.X), targets, weights, order, outputs, column_units,
                     target_scales, output_losses)
        cdef size_t n_outputs = network.sizes[-1]
        if (self.X.n_cols != network.sizes[0] or self.X.dtype != network.trainer.network.dtype
                or (self.X.offsets != NULL) != network.sparse):
            raise ValueError("X is not of the shape, type or layout that the network expects")
        if step is not None and targets is None:
            raise ValueError("a step needs targets")
        if column_units is not None and network.sparse:
            raise ValueError("column units need dense rows")
        if output_losses is not None and (targets is None or network.trainer.network.loss == FM_SOFTMAX_LOSS):
            raise ValueError("a loss for each output needs a target for each")
        e.trainer, e.data.X, e.data.dropout = network.trainer, &self.X, dropout
        if network.trainer.network.loss == FM_SOFTMAX_LOSS:
            e.data.labels = indices_below(targets, self.X.n_rows, n_outputs)
        else:
            e.data.targets = address(targets, network.dtype, self.X.n_rows * n_outputs)
        e.data.weights = doubles(weights, self.X.n_rows)
        e.data.column_units = doubles(column_units, 2 * self.X.n_cols)
        e.data.target_scales = doubles(target_scales, n_outputs)
        e.output_losses = writable_doubles(output_losses, n_outputs)
        e.n_rows = self.X.n_rows if order is None else len(order)
        if e.n_rows == 0 or batch_size == 0:
            raise ValueError("an epoch needs at least one row")
        e.order = <int32_t *>indices_below(order, e.n_rows, self.X.n_rows)
        e.outputs = address(outputs, network.dtype, e.n_rows * n_outputs, True)
        e.batch_size, e.alpha, e.n_steps = min(batch_size, e.n_rows), alpha, n_steps
        e.shuffle, e.seed = shuffle and order is not None, seed
        if step is not None:
            name, e.update.rate, e.update.momentum, e.update.second_momentum, e.update.epsilon = step
            e.update.optimiser, e.data.training = OPTIMISERS[name], True
        self.begin(&fm_epoch_solver, n_threads)

    def result(self):
        cdef fm_epoch *e = self.epoch
        return STATUS_NAMES[e.base.status], e.data_loss, e.penalty_loss, e.n_done, e.n_steps
