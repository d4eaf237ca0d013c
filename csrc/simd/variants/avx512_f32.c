#ifdef __x86_64__
#define VECTOR_BYTES 64
#define REAL_BITS 32
#define TABLE fm_simd_avx512_f32
#include "../variant.h"
#endif
