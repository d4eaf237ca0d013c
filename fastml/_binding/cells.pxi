# Cells of rows that lie close together, and bounds on the kernel between them.

cdef extern from "kernel/cells.h" nogil:
    enum: FM_MAX_BOX_COLUMNS
    ctypedef struct fm_cells:
        size_t count
        const int32_t *of_row
        const int32_t *components
        const float *bounds
    ctypedef struct fm_tree_node:
        double threshold
        int32_t column
        int32_t next[2]
    void fm_find_cells(const fm_matrix *, const fm_tree_node *, int32_t *, size_t)
    c_bool fm_bound_cells(const fm_kernel *, const fm_kernel_rows *, const int32_t *, const int64_t *,
                          size_t, float *, size_t)

MAX_BOX_COLUMNS = FM_MAX_BOX_COLUMNS
TREE_NODE = np.dtype([("threshold", "f8"), ("column", "i4"), ("next", "i4", 2)], align=True)


cdef int check_boxable(const fm_kernel *kernel, const fm_matrix *X) except -1:
    if kernel and kernel.metric not in (FM_SQUARED_DISTANCE, FM_L1_DISTANCE):
        raise ValueError("boxes bound only a kernel of distances")
    if X.n_cols > FM_MAX_BOX_COLUMNS:
        raise ValueError(f"boxes have at most {FM_MAX_BOX_COLUMNS} columns")
    return 0


def find_cells(X, tree, size_t n_threads):
    cdef fm_matrix view
    held = view_of(X, &view)
    check_boxable(NULL, &view)
    cdef int32_t i, side, n_nodes = len(tree)
    cdef const fm_tree_node *nodes = <const fm_tree_node *>address(tree, TREE_NODE, max(n_nodes, 1))
    for i in range(n_nodes):
        for side in range(2):
            if (0 <= nodes[i].next[side] <= i or nodes[i].next[side] >= n_nodes
                    or <size_t>nodes[i].column >= view.n_cols):
                raise ValueError("a node must name a column, and come before its children")
    cells = empty(view.n_rows, INT32)
    cdef int32_t *out = <int32_t *>address(cells, INT32, view.n_rows, True)
    with nogil:
        fm_find_cells(&view, nodes, out, n_threads)
    return cells


def bound_cells(KernelRows points not None, rows, starts, size_t n_threads):
    cdef size_t n_sides, count = len(starts) - 1
    check_boxable(&points.kernel, &points.data.X)
    cdef const int64_t *c_starts = checked_starts(starts, len(rows), &n_sides)
    cdef const int32_t *c_rows = indices_below(rows, len(rows), points.data.X.n_rows)
    bounds = empty((count, count), FLOAT32)
    cdef float *out = <float *>address(bounds, FLOAT32, count * count, True)
    with nogil:
        enough = fm_bound_cells(&points.kernel, &points.data, c_rows, c_starts, count, out, n_threads)
    check_memory(enough)
    return bounds


cdef fm_cells view_of_cells(cells, size_t n_rows) except *:
    numbers, components, bounds = cells
    cdef size_t count = len(components)
    return fm_cells(count, indices_below(numbers, n_rows, count), indices_below(components, count, count),
                    <const float *>address(bounds, FLOAT32, count * count))
