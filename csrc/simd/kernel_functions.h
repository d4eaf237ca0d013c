/* The functions that turn a kernel's argument into its value. */

#define EACH_KERNEL_FUNCTION(DO) DO(FM_IDENTITY) DO(FM_EXP2) DO(FM_POWER) DO(FM_TANH)

FM_INLINE void kernel_function(const fm_function function, vec *values, const int count,
                               int degree) {
    if (function == FM_EXP2) exp2_in_place(values, count);
    UNROLL for (int v = 0; v < count; v++) {
        if (function == FM_POWER) values[v] = vec_power(values[v], degree);
        if (function == FM_TANH) values[v] = vec_tanh(values[v]);
    }
}
