/* The functions that turn a kernel's argument into its value. A new one needs a name in the list
 * and a definition that maps `count` vectors in place. */

#define EACH_KERNEL_FUNCTION(DO, ...)                                                              \
    DO(identity, __VA_ARGS__) DO(exp2, __VA_ARGS__) DO(power, __VA_ARGS__) DO(tanh, __VA_ARGS__)

FM_INLINE void kernel_identity(vec *values, const int count, int degree) {
    (void)values, (void)count, (void)degree;
}

FM_INLINE void kernel_exp2(vec *values, const int count, int degree) {
    (void)degree;
    exp2_in_place(values, count);
}

FM_INLINE void kernel_power(vec *values, const int count, int degree) {
    UNROLL for (int v = 0; v < count; v++) values[v] = vec_power(values[v], degree);
}

FM_INLINE void kernel_tanh(vec *values, const int count, int degree) {
    (void)degree;
    UNROLL for (int v = 0; v < count; v++) values[v] = vec_tanh(values[v]);
}

typedef enum { EACH_KERNEL_FUNCTION(NUMBER_OF, FUNCTION_) } fm_function;
static const char *const kernel_function_names[] = {EACH_KERNEL_FUNCTION(NAME_OF, ) NULL};

FM_INLINE void kernel_function(const fm_function function, vec *values, const int count,
                               int degree) {
    switch (function) {
        EACH_KERNEL_FUNCTION(CALL_NAMED, FUNCTION_, kernel_, values, count, degree)
    }
}

#define WITH_CONSTANT_FUNCTION(function, call, ...)                                                \
    switch (function) { EACH_KERNEL_FUNCTION(CALL_WITH, FUNCTION_, call, __VA_ARGS__) }
