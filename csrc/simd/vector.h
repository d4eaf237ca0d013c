/* The vector type of one variant and its primitive operations. */
#include <float.h>
#include <math.h>
#include <string.h>

#include "../runtime/common.h"

#if REAL_BITS == 32
typedef float real;
typedef int32_t real_bits;
#define DTYPE FM_FLOAT32
#define BY_DTYPE(single, double) single
#else
typedef double real;
typedef int64_t real_bits;
#define DTYPE FM_FLOAT64
#define BY_DTYPE(single, double) double
#endif

#define LANES (VECTOR_BYTES / (REAL_BITS / 8))
#define EPSILON BY_DTYPE(FLT_EPSILON, DBL_EPSILON)
/* Beyond any value in use, yet finite when doubled. */
#define FAR_AWAY BY_DTYPE(1e30f, 1e300)
#ifndef UNROLL /* sanitized builds compile far sooner if it is empty */
#define UNROLL _Pragma("GCC unroll 16")
#endif

typedef real vec __attribute__((vector_size(VECTOR_BYTES)));
typedef real_bits mask __attribute__((vector_size(VECTOR_BYTES)));
typedef real loose_vec __attribute__((vector_size(VECTOR_BYTES), aligned(sizeof(real))));

/* Vector extensions have no minimum or square root, so these three come from the target. */
#if defined(__x86_64__)
#include <immintrin.h>
#if VECTOR_BYTES == 64
#define NATIVE(op) BY_DTYPE(_mm512_##op##_ps, _mm512_##op##_pd)
#elif VECTOR_BYTES == 32
#define NATIVE(op) BY_DTYPE(_mm256_##op##_ps, _mm256_##op##_pd)
#else
#define NATIVE(op) BY_DTYPE(_mm_##op##_ps, _mm_##op##_pd)
#endif
#define VECTOR_REGISTER "+v"
#elif defined(__aarch64__)
#define VECTOR_REGISTER "+w"
#include <arm_neon.h>
#define NATIVE(op) BY_DTYPE(v##op##q_f32, v##op##q_f64)
#else
#error "fastml supports x86-64 and aarch64"
#endif

/* Keeps the compiler from reordering the steps that are pinned. */
#define PIN(vector) __asm__ volatile("" : VECTOR_REGISTER(vector))

/* A NaN in `b` comes through on every target. */
FM_INLINE vec vec_min(vec a, vec b) { return NATIVE(min)(a, b); }
FM_INLINE vec vec_max(vec a, vec b) { return NATIVE(max)(a, b); }
FM_INLINE vec vec_sqrt(vec a) { return NATIVE(sqrt)(a); }

/* a b + c. Left to the compiler, one tile shape may fuse it and another not, to other bits. */
FM_INLINE vec multiply_add(vec a, vec b, vec c) {
#if defined(__aarch64__)
    return NATIVE(fma)(c, a, b);
#elif defined(__FMA__)
    return NATIVE(fmadd)(a, b, c);
#else
    return a * b + c;
#endif
}

FM_INLINE vec load(const real *from) { return *(const loose_vec *)from; }
FM_INLINE void store(real *to, vec value) { *(loose_vec *)to = value; }

/* The first `count` values, or a whole vector of them, with zeros for the rest. */
FM_INLINE vec load_partly(const real *from, size_t count) {
    if (count >= LANES) return load(from);
#if VECTOR_BYTES == 64
    return NATIVE(maskz_loadu)((1u << count) - 1, from);
#else
    vec values = {0};
    memcpy(&values, from, count * sizeof(real));
    return values;
#endif
}

FM_INLINE void prefetch_to_write(const real *place) {
#if defined(__x86_64__) && VECTOR_BYTES > 16
    __asm__ volatile("prefetchw %0" : : "m"(*place)); /* the built-in needs one more flag for it */
#else
    __builtin_prefetch(place, 1);
#endif
}
FM_INLINE vec splat(real value) { return value - (vec){0}; }
FM_INLINE vec vec_abs(vec a) { return (vec)((mask)a & ~(mask)splat(-(real)0)); }
FM_INLINE vec keep_where(mask where, vec a) { return (vec)(where & (mask)a); }

FM_INLINE vec choose(mask where, vec yes, vec no) {
    return (vec)((where & (mask)yes) | (~where & (mask)no));
}

FM_INLINE mask lane_numbers(void) {
    mask numbers = {0};
    UNROLL for (int lane = 0; lane < LANES; lane++) numbers[lane] = lane;
    return numbers;
}

/* Lane i of the result is lane i ^ distance of `a`; a constant distance makes it one shuffle. */
FM_INLINE vec swap_lanes(vec a, int distance) {
#ifdef __clang__
    vec swapped = a;
    UNROLL for (int lane = 0; lane < LANES; lane++) swapped[lane] = a[lane ^ distance];
    return swapped;
#else
    return __builtin_shuffle(a, lane_numbers() ^ distance);
#endif
}

FM_INLINE real sum_lanes(vec a) {
    UNROLL for (int distance = LANES / 2; distance; distance /= 2) a += swap_lanes(a, distance);
    return a[0];
}

FM_INLINE real max_lane(vec a) {
    UNROLL for (int distance = LANES / 2; distance; distance /= 2) a =
        vec_max(a, swap_lanes(a, distance));
    return a[0];
}
