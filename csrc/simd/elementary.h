/* Elementary functions of a vector, accurate to a few units in the last place. */

#define LOG2_E 1.4426950408889634
#define MAX_IN_STEP 6
/* Results stay normal even when squared or weighted: denormals are slow on many cores. */
#define EXP2_LIMIT BY_DTYPE(60, 500)

/* 2^x for x <= EXP2_LIMIT, as 2^round(x) times a minimax polynomial of the remainder.
 * Up to MAX_IN_STEP vectors go through in step, because one alone waits on its own latency. */
FM_INLINE void exp2_in_place(vec *x, const int count) {
    static const real coefficients[] = {
#if REAL_BITS == 32
        1.3264733331e-3f,
        9.6715126430e-3f,
        5.5507337243e-2f,
        2.4022242086e-1f,
        6.9314697761e-1f,
#else
        4.4549605981865186e-10,
        7.072585949269223e-09,
        1.0178062445845774e-07,
        1.321544258792169e-06,
        1.525273382983612e-05,
        1.540353044173605e-04,
        1.3333558146416936e-03,
        9.618129107606888e-03,
        5.55041086648216e-02,
        2.4022650695910097e-01,
        6.931471805599453e-01,
#endif
        1};
    /* Adding 1.5 * 2^mantissa_bits rounds to an integer and leaves it in the low bits. */
    const real rounder = BY_DTYPE(0x1.8p23f, 0x1.8p52);
    typedef BY_DTYPE(uint32_t, uint64_t) bits __attribute__((vector_size(VECTOR_BYTES)));
    vec rounded[MAX_IN_STEP], powers[MAX_IN_STEP];
    UNROLL for (int v = 0; v < count; v++) {
        x[v] = vec_max(splat(-EXP2_LIMIT), x[v]);
        rounded[v] = x[v] + rounder;
        x[v] -= rounded[v] - rounder;
        powers[v] = splat(coefficients[0]);
    }
    UNROLL for (size_t k = 1; k < sizeof coefficients / sizeof(real); k++) {
        UNROLL for (int v = 0; v < count; v++) {
            powers[v] = powers[v] * x[v] + coefficients[k];
            PIN(powers[v]);
        }
    }
    UNROLL for (int v = 0; v < count; v++) x[v] =
        (vec)((bits)powers[v] + ((bits)rounded[v] << BY_DTYPE(23, 52)));
}

FM_INLINE vec vec_exp(vec x) {
    x = vec_min(splat(EXP2_LIMIT), x * (real)LOG2_E);
    exp2_in_place(&x, 1);
    return x;
}

FM_INLINE vec vec_logistic(vec x) { return 1 / (1 + vec_exp(-x)); }

FM_INLINE vec vec_tanh(vec x) {
    vec growth = vec_exp(x + x);
    return (growth - 1) / (growth + 1);
}

FM_INLINE vec vec_power(vec base, int exponent) {
    vec result = exponent & 1 ? base : splat(1);
    while (exponent >>= 1) {
        base *= base;
        if (exponent & 1) result *= base;
    }
    return result;
}
