/* Picks the instruction set. */
#include <string.h>

#include "simd.h"

#define DECLARE(isa) extern const fm_simd fm_simd_##isa##_f32, fm_simd_##isa##_f64
#define VARIANT(isa)                                                                               \
    {                                                                                              \
        #isa, { &fm_simd_##isa##_f32, &fm_simd_##isa##_f64 }                                       \
    }

DECLARE(baseline);
DECLARE(avx2);
DECLARE(avx512);

/* Each needs all that the one before it needs. */
static const struct {
    const char *name;
    const fm_simd *by_dtype[2];
} variants[] = {
    VARIANT(baseline),
#ifdef __x86_64__
    VARIANT(avx2),
    VARIANT(avx512),
#endif
};

static size_t active;

/* Each variant's vectors are twice as wide as the last one's. */
static size_t count_supported(void) { return fm_widest_vector_bytes() / 32 + 1; }

const char *fm_supported_isa(size_t index) {
    return index < count_supported() ? variants[index].name : NULL;
}

bool fm_use_isa(const char *name) {
    for (size_t i = 0; i < count_supported(); i++) {
        if (strcmp(name, variants[i].name) != 0) continue;
        active = i;
        fm_detect_features(fm_simd_for(FM_FLOAT32)->lanes * sizeof(float));
        return true;
    }
    return false;
}

const char *fastml_active_isa(void) { return variants[active].name; }
const fm_simd *fm_simd_for(fm_dtype dtype) { return variants[active].by_dtype[dtype]; }
