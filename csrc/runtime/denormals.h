/* Flushes denormal numbers to zero on the calling thread, for a while. */
#ifndef FM_DENORMALS_H
#define FM_DENORMALS_H

#include "common.h"

#ifdef __x86_64__
#include <xmmintrin.h>
#define FM_FLUSH_BITS 0x8040 /* flush-to-zero and denormals-are-zero */
FM_INLINE uint64_t fm_float_mode(void) { return _mm_getcsr(); }
FM_INLINE void fm_restore_float_mode(uint64_t mode) { _mm_setcsr((unsigned)mode); }
#else
#define FM_FLUSH_BITS (1 << 24)
FM_INLINE uint64_t fm_float_mode(void) {
    uint64_t mode;
    __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
}
FM_INLINE void fm_restore_float_mode(uint64_t mode) {
    __asm__ volatile("msr fpcr, %0" : : "r"(mode));
}
#endif

/* Returns the mode to restore. */
FM_INLINE uint64_t fm_flush_denormals(void) {
    uint64_t mode = fm_float_mode();
    fm_restore_float_mode(mode | FM_FLUSH_BITS);
    return mode;
}

#endif
