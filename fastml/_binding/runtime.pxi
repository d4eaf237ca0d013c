# The instruction set, and the base of every resumable solver.

cdef extern from "simd/simd.h":
    ctypedef struct fm_simd:
        size_t lanes
        c_bool has_short_pairs
        const char *const *kernel_function_names
        const char *const *activation_names
    const fm_simd *fm_simd_for(fm_dtype)
    const char *fm_supported_isa(size_t index)
    c_bool fm_use_isa(const char *name)
    const char *fastml_active_isa()
    ctypedef enum fm_feature:
        FM_BF16
    const char *const *fm_feature_names
    c_bool fm_has_feature(fm_feature)
    void fm_disable_feature(fm_feature)

cdef extern from "runtime/pool.h":
    enum: FM_MAX_THREADS
    void fm_pool_init()

cdef extern from "runtime/schedule.h" nogil:
    ctypedef enum fm_status:
        FM_RUNNING, FM_CONVERGED, FM_MAX_ITER, FM_STALLED, FM_DIVERGED, FM_INFEASIBLE, FM_SPLIT,
        FM_NO_MEMORY
    ctypedef struct fm_problem:
        double cost, distance, progress
        fm_status status
        int64_t iterations
    ctypedef struct fm_solver:
        void *(*start)(fm_problem *, size_t) noexcept nogil
        fm_status (*step)(void *) noexcept nogil
        void (*finish)(void *) noexcept nogil
    ctypedef struct fm_schedule
    fm_schedule *fm_schedule_new(const fm_solver *, void *, size_t, size_t, size_t, size_t)
    fm_status fm_schedule_advance(fm_schedule *, double seconds)
    void fm_schedule_free(fm_schedule *)

fm_pool_init()
MAX_THREADS = FM_MAX_THREADS
cdef dict STATUS_NAMES = {
    FM_RUNNING: "interrupted", FM_CONVERGED: "converged", FM_MAX_ITER: "max_iter",
    FM_STALLED: "stalled", FM_DIVERGED: "diverged", FM_INFEASIBLE: "infeasible",
    FM_SPLIT: "split",
}


cdef dict numbered(const char *const *names):
    numbers = {}
    while names[len(numbers)]:
        numbers[names[len(numbers)].decode()] = len(numbers)
    return numbers


def supported_instruction_sets():
    names = []
    while fm_supported_isa(len(names)):
        names.append(fm_supported_isa(len(names)).decode())
    return names


def use_instruction_set(str name):
    return fm_use_isa(name.encode())


def active_instruction_set():
    return fastml_active_isa().decode()


FEATURES = numbered(fm_feature_names)


def active_features():
    return [name for name, number in FEATURES.items() if fm_has_feature(number)]


def disable_feature(str name):
    """Until the next call of `use_instruction_set`."""
    fm_disable_feature(FEATURES[name])


@cython.no_gc_clear
cdef class Solver:
    cdef fm_schedule *schedule
    cdef char *problems
    cdef size_t stride, count
    cdef object held  # whatever the problems point into

    cdef void *allocate(self, size_t count, size_t stride) except NULL:
        self.problems = <char *>calloc(count + 1, stride)
        check_memory(self.problems != NULL)
        self.count, self.stride = count, stride
        return self.problems

    cdef int begin(self, const fm_solver *solver, size_t n_threads,
                   size_t max_open=FM_MAX_THREADS) except -1:
        self.schedule = fm_schedule_new(
            solver, self.problems, self.stride, self.count, n_threads, max_open)
        return check_memory(self.schedule != NULL)

    def advance(self, double seconds):
        if not self.schedule:
            return True
        with nogil:
            status = fm_schedule_advance(self.schedule, seconds)
        check_memory(status != FM_NO_MEMORY)
        return status != FM_RUNNING

    def progress(self):
        cdef size_t i, n_finished = 0
        cdef int64_t iterations = 0
        cdef double distance = 0, cost = 0, cost_done = 0
        cdef fm_problem *problem
        for i in range(self.count):
            problem = <fm_problem *>(self.problems + i * self.stride)
            n_finished += problem.status != FM_RUNNING
            iterations += problem.iterations
            distance = max(distance, problem.distance)
            cost += problem.cost
            cost_done += problem.cost * (problem.progress if problem.status == FM_RUNNING else 1)
        return n_finished, self.count, iterations, distance, cost_done / (cost or 1)

    def stop(self):
        fm_schedule_free(self.schedule)
        self.schedule = NULL

    def __dealloc__(self):
        fm_schedule_free(self.schedule)
        free(self.problems)
