#define VECTOR_BYTES 16
#define REAL_BITS 64
#define TABLE fm_simd_baseline_f64
#include "../variant.h"
