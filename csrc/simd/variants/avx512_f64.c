#ifdef __x86_64__
#define VECTOR_BYTES 64
#define REAL_BITS 64
#define TABLE fm_simd_avx512_f64
#include "../variant.h"
#endif
