#define VECTOR_BYTES 16
#define REAL_BITS 32
#define TABLE fm_simd_baseline_f32
#include "../variant.h"
