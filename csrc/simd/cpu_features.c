/* Finds the processor's features. */
#include "cpu_features.h"

const char *const fm_feature_names[] = {[FM_VNNI] = "vnni", [FM_BF16] = "bf16", NULL};

static bool is_on[FM_N_FEATURES];

bool fm_has_feature(fm_feature feature) { return is_on[feature]; }

void fm_detect_features(size_t vector_bytes) {
#ifdef __x86_64__
    is_on[FM_VNNI] = vector_bytes == 64 && __builtin_cpu_supports("avx512vnni");
    is_on[FM_BF16] = vector_bytes == 64 && __builtin_cpu_supports("avx512bf16");
#else
    (void)vector_bytes;
#endif
}

void fm_disable_feature(fm_feature feature) { is_on[feature] = false; }
