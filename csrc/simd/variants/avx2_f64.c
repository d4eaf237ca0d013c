#ifdef __x86_64__
#define VECTOR_BYTES 32
#define REAL_BITS 64
#define TABLE fm_simd_avx2_f64
#include "../variant.h"
#endif
