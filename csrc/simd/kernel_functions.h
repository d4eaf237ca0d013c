/* The functions that turn a kernel's argument into its value. */

#define EACH_KERNEL_FUNCTION(DO) DO(FM_IDENTITY) DO(FM_EXP2) DO(FM_POWER) DO(FM_TANH)

FM_INLINE vec kernel_function(const fm_function function, vec argument, int degree) {
    switch (function) {
    case FM_EXP2: return exp2_capped(argument);
    case FM_POWER: return vec_power(argument, degree);
    case FM_TANH: return vec_tanh(argument);
    default: return argument;
    }
}
