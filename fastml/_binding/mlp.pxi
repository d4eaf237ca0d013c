# A multilayer perceptron, and one pass of it over the rows.

cdef extern from "mlp/trainer.h" nogil:
    ctypedef enum fm_loss:
        FM_SOFTMAX_LOSS, FM_LOGISTIC_LOSS, FM_POISSON_LOSS, FM_SQUARED_LOSS, FM_ABSOLUTE_LOSS
        FM_HUBER_LOSS
    ctypedef enum fm_optimiser:
        FM_GRADIENT_ONLY, FM_SGD, FM_NESTEROV, FM_ADAM
    ctypedef enum fm_vector:
        FM_PARAMETERS, FM_GRADIENT, FM_FIRST_MOMENTS, FM_SECOND_MOMENTS
    ctypedef struct fm_network:
        fm_dtype dtype
        int activation
        fm_loss loss
        double huber_delta
        size_t n_layers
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


cdef class Network:
    cdef fm_trainer *trainer
    cdef readonly tuple sizes
    cdef readonly object dtype
    cdef bint sparse, learns
    cdef size_t n_threads
    cdef list borrowed

    def __cinit__(self, tuple sizes, dtype, str activation, str loss, double huber_delta,
                  size_t batch_size, bint sparse, bint learns, size_t n_threads):
        if len(sizes) < 2 or min(sizes) < 1 or max(sizes) > INT32_MAX or batch_size < 1:
            raise ValueError(f"a network's layers need between 1 and {INT32_MAX} units, got {sizes}")
        cdef fm_network shape = fm_network(
            dtype=c_dtype(dtype), activation=ACTIVATIONS[activation], loss=LOSSES[loss],
            huber_delta=huber_delta, n_layers=len(sizes) - 1)
        array = np.array(sizes, INT64)
        self.sizes, self.dtype, self.sparse, self.learns = sizes, dtype, sparse, learns
        self.n_threads, self.borrowed = n_threads, []
        self.trainer = fm_trainer_new(
            shape, <const int64_t *>address(array, INT64, len(sizes)), batch_size, sparse, learns,
            n_threads)
        check_memory(self.trainer != NULL)

    cdef object checked(self, values, Py_ssize_t n_rows, Py_ssize_t n_cols, void **start):
        """A contiguous array of our type and this shape, and its address. 0 rows mean a vector."""
        cdef Py_buffer view
        array = ascontiguousarray(values, self.dtype)
        PyObject_GetBuffer(array, &view, PyBUF_C_CONTIGUOUS)
        cdef bint fits = (view.ndim == (2 if n_rows else 1) and view.shape[view.ndim - 1] == n_cols
                          and view.shape[0] == (n_rows or n_cols))
        start[0] = view.buf
        PyBuffer_Release(&view)
        if not fits:
            shape = f"({n_rows}, {n_cols})" if n_rows else f"({n_cols},)"
            raise ValueError(f"expected weights or biases of shape {shape}, got {array.shape}")
        return array

    cdef copy(self, str vector, weights, biases, bint inwards):
        cdef size_t layer, n_layers = self.trainer.network.n_layers
        cdef void *c_weights
        cdef void *c_biases
        cdef fm_vector which = VECTORS[vector]
        if not len(weights) == len(biases) == n_layers:
            raise ValueError(f"expected weights and biases for {n_layers} layers")
        for layer in range(n_layers):
            fan_in, fan_out = self.sizes[layer], self.sizes[layer + 1]
            arrays = (self.checked(weights[layer], fan_in, fan_out, &c_weights),
                      self.checked(biases[layer], 0, fan_out, &c_biases))
            if inwards and not self.learns and fm_trainer_borrow(self.trainer, layer, c_weights, c_biases):
                self.borrowed.append(arrays)
            else:
                check_memory(fm_trainer_copy(
                    self.trainer, which, layer, c_weights, c_biases, inwards, self.n_threads))

    def write(self, str vector, weights, biases):
        self.copy(vector, weights, biases, True)

    def read(self, str vector):
        weights = [empty(shape, self.dtype) for shape in zip(self.sizes, self.sizes[1:])]
        biases = [empty(size, self.dtype) for size in self.sizes[1:]]
        self.copy(vector, weights, biases, False)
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
        if ((targets is not None or order is not None) and not network.learns) or (step is not None and targets is None):
            raise ValueError("a loss or an order needs a learning network, and a step needs targets")
        if column_units is not None and (network.sparse or not network.learns):
            raise ValueError("column units need dense rows and a learning network")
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
