# From the values of one-against-one classifiers to labels and probabilities.

cdef extern from "pairs/pairs.h" nogil:
    size_t fm_pair_count(size_t n_classes)
    ctypedef struct fm_dual_coef:
        size_t n_lines, n_rows
        double *coef
        c_bool *is_used
    c_bool fm_place_coefficients(const double *, const int64_t *, const int32_t *, size_t, double,
                                 fm_dual_coef)
    c_bool fm_vote(const double *, size_t, size_t, const double *, double *, int64_t *, size_t)
    ctypedef struct fm_contest:
        const void *scores
        fm_dtype dtype
        size_t n_rows, n_scores
        double threshold
        fm_labels labels
    void fm_label_best(fm_contest, size_t)
    c_bool fm_couple(const double *, size_t, size_t, const double *, const double *, c_bool,
                     double *, size_t)
    void fm_fit_sigmoid(const double *, const double *, size_t, double *, double *)


def place_coefficients(values, lines, rows, double sign, coef, is_used):
    cdef size_t count = len(values)
    cdef fm_dual_coef out
    out.n_lines, out.n_rows = coef.shape
    out.coef = writable_doubles(coef, out.n_lines * out.n_rows)
    out.is_used = <c_bool *>address(is_used, BOOL, out.n_rows, True)
    cdef const double *c_values = doubles(values, count)
    cdef const int64_t *c_lines = <const int64_t *>address(lines, INT64, count)
    cdef const int32_t *c_rows = <const int32_t *>address(rows, INT32, count)
    with nogil:
        is_valid = fm_place_coefficients(c_values, c_lines, c_rows, count, sign, out)
    if not is_valid:
        raise ValueError(f"a coefficient's place is not within {coef.shape}")


def vote(values, size_t n_classes, errors=None, size_t n_threads=1):
    cdef size_t n_rows = len(values), n_pairs = fm_pair_count(n_classes)
    scores, labels = empty((n_rows, n_classes)), empty(n_rows, INT64)
    cdef const double *c_values = doubles(values, n_rows * n_pairs)
    cdef const double *c_errors = doubles(errors, n_pairs)
    cdef double *c_scores = writable_doubles(scores, n_rows * n_classes)
    cdef int64_t *c_labels = <int64_t *>address(labels, INT64, n_rows, True)
    with nogil:
        enough = fm_vote(c_values, n_rows, n_classes, c_errors, c_scores, c_labels, n_threads)
    check_memory(enough)
    return scores, labels


def best_classes(scores, classes, double threshold, size_t n_threads):
    cdef fm_contest c
    c.n_rows, c.n_scores = scores.shape
    if c.n_scores == 0:
        raise ValueError("expected a score for each row")
    classes, labels = ascontiguousarray(classes), empty(c.n_rows, classes.dtype)
    c.dtype, c.threshold = c_dtype(scores.dtype), threshold
    c.scores = address(scores, scores.dtype, c.n_rows * c.n_scores)
    c.labels = labels_of(classes, c.n_scores, labels)
    with nogil:
        fm_label_best(c, n_threads)
    return labels


def couple(values, size_t n_classes, slopes, offsets, size_t n_threads, bint as_libsvm=False):
    cdef size_t n_rows = len(values), n_pairs = fm_pair_count(n_classes)
    probabilities = empty((n_rows, n_classes))
    cdef const double *c_values = doubles(values, n_rows * n_pairs)
    cdef const double *c_slopes = doubles(slopes, n_pairs)
    cdef const double *c_offsets = doubles(offsets, n_pairs)
    cdef double *out = writable_doubles(probabilities, n_rows * n_classes)
    with nogil:
        enough = fm_couple(c_values, n_rows, n_classes, c_slopes, c_offsets, as_libsvm, out, n_threads)
    check_memory(enough)
    return probabilities


def fit_sigmoid(values, signed_weights):
    cdef size_t n_rows = len(values)
    cdef const double *c_values = doubles(values, n_rows)
    cdef const double *c_weights = doubles(signed_weights, n_rows)
    cdef double slope, offset
    with nogil:
        fm_fit_sigmoid(c_values, c_weights, n_rows, &slope, &offset)
    return slope, offset
