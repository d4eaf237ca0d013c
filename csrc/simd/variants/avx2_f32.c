#ifdef __x86_64__
#define VECTOR_BYTES 32
#define REAL_BITS 32
#define TABLE fm_simd_avx2_f32
#include "../variant.h"
#endif
