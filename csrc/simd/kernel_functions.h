/* The functions that turn a kernel's argument into its value. */

#define WITH_CONSTANT_FUNCTION(function, call, ...)                                                \
    do {                                                                                           \
        switch (function) {                                                                        \
        case FM_IDENTITY: call(__VA_ARGS__, FM_IDENTITY); break;                                   \
        case FM_EXP2: call(__VA_ARGS__, FM_EXP2); break;                                           \
        case FM_POWER: call(__VA_ARGS__, FM_POWER); break;                                         \
        case FM_TANH: call(__VA_ARGS__, FM_TANH); break;                                           \
        }                                                                                          \
    } while (0)

FM_INLINE void kernel_function(const fm_function function, vec *values, const int count,
                               int degree) {
    if (function == FM_EXP2) exp2_in_place(values, count);
    UNROLL for (int v = 0; v < count; v++) {
        if (function == FM_POWER) values[v] = vec_power(values[v], degree);
        if (function == FM_TANH) values[v] = vec_tanh(values[v]);
    }
}
