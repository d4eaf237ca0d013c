/* The formats of a product's operands, and how each adds a term to a sum.
 *
 * A feature's instructions are in assembly. Their intrinsics need a compiler flag, with which the
 * compiler could use the feature anywhere in the variant. */

/* Pairs are multiplied faster than floats only on x86. */
#if defined(__x86_64__) && REAL_BITS == 32
#define HAS_SHORT_PAIRS true
#else
#define HAS_SHORT_PAIRS false
#endif
#define HAS_FEATURES (HAS_SHORT_PAIRS && VECTOR_BYTES == 64)

#if HAS_FEATURES
#define ACCUMULATE(instruction, sums, a, b)                                                        \
    __asm__(instruction " %2, %1, %0" : "+v"(sums) : "v"(a), "v"(b))
#else
#define ACCUMULATE(instruction, sums, a, b) ((void)(a), (void)(b), __builtin_trap())
#endif

FM_INLINE vec add_short_pairs(vec sums, vec a, vec b) {
#if HAS_SHORT_PAIRS && VECTOR_BYTES == 64
    sums = (vec)_mm512_add_epi32((__m512i)sums, _mm512_madd_epi16((__m512i)a, (__m512i)b));
#elif HAS_SHORT_PAIRS && VECTOR_BYTES == 32
    sums = (vec)_mm256_add_epi32((__m256i)sums, _mm256_madd_epi16((__m256i)a, (__m256i)b));
#elif HAS_SHORT_PAIRS
    sums = (vec)_mm_add_epi32((__m128i)sums, _mm_madd_epi16((__m128i)a, (__m128i)b));
#else
    (void)a, (void)b;
#endif
    PIN(sums); /* or GCC gathers all the products first, and runs out of registers */
    return sums;
}

/* `a` points to one operand for all the lanes. */
FM_INLINE vec broadcast_operand(const real *a, const fm_term term) {
    if (term == FM_PRODUCTS || term == FM_DISTANCES) return splat(*a);
    real_bits bits;
    memcpy(&bits, a, sizeof bits);
    return (vec)((mask){0} + bits);
}

FM_INLINE vec add_term(vec sums, vec a, vec b, const fm_term term) {
    switch (term) {
    case FM_PRODUCTS: return multiply_add(a, b, sums);
    case FM_DISTANCES: return sums + vec_abs(a - b);
    case FM_SHORT_PAIRS: return add_short_pairs(sums, a, b);
    case FM_VNNI_PAIRS: ACCUMULATE("vpdpwssd", sums, a, b); break;
    case FM_BFLOAT_PAIRS: ACCUMULATE("vdpbf16ps", sums, a, b); break;
    }
    return sums;
}

/* The values of `low` and then those of `high`, each rounded to the nearest bfloat16. */
FM_INLINE vec bfloat_run(vec low, vec high) {
    ACCUMULATE("vcvtne2ps2bf16", low, high, low);
    return low;
}

/* The same values, with lane i holding first[i] and second[i]. */
FM_INLINE vec bfloat_pairs(vec first, vec second) {
    vec run = bfloat_run(first, second);
#if HAS_FEATURES
    const mask places = lane_numbers() | (lane_numbers() + LANES) << 16;
    run = (vec)_mm512_permutexvar_epi16((__m512i)places, (__m512i)run);
#endif
    return run;
}
