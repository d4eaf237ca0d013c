/* Asks the processor what it has. __builtin_cpu_supports would need a run-time library that not
 * every compiler fills in. The bits are those of Intel's manual, volume 2, under CPUID. */
#include "cpu_features.h"

const char *const fm_feature_names[] = {[FM_VNNI] = "vnni", [FM_BF16] = "bf16", NULL};

static bool is_on[FM_N_FEATURES];

#ifdef __x86_64__
#include <cpuid.h>

/* The registers that the operating system saves on a switch of threads, as bits of XCR0. */
enum { SAVES_YMM = 0x06, SAVES_ZMM = 0xe6 };

typedef struct {
    unsigned eax, ebx, ecx, edx;
} registers;

/* Zeros for a leaf that the processor does not have. */
static registers cpuid(unsigned leaf, unsigned subleaf) {
    registers r = {0};
    __get_cpuid_count(leaf, subleaf, &r.eax, &r.ebx, &r.ecx, &r.edx);
    return r;
}

static bool has_all(unsigned bits, unsigned wanted) { return (bits & wanted) == wanted; }

size_t fm_widest_vector_bytes(void) {
    if (!has_all(cpuid(1, 0).ecx, bit_OSXSAVE | bit_AVX | bit_FMA)) return 16;
    unsigned saved, high;
    __asm__ volatile("xgetbv" : "=a"(saved), "=d"(high) : "c"(0));
    const unsigned extended = cpuid(7, 0).ebx;
    if (!has_all(saved, SAVES_YMM) || !has_all(extended, bit_AVX2)) return 16;
    const unsigned avx512 = bit_AVX512F | bit_AVX512DQ | bit_AVX512BW | bit_AVX512VL;
    return has_all(saved, SAVES_ZMM) && has_all(extended, avx512) ? 64 : 32;
}

void fm_detect_features(size_t vector_bytes) {
    is_on[FM_VNNI] = vector_bytes == 64 && has_all(cpuid(7, 0).ecx, bit_AVX512VNNI);
    is_on[FM_BF16] = vector_bytes == 64 && has_all(cpuid(7, 1).eax, bit_AVX512BF16);
}

#else
size_t fm_widest_vector_bytes(void) { return 16; }
void fm_detect_features(size_t vector_bytes) { (void)vector_bytes; }
#endif

bool fm_has_feature(fm_feature feature) { return is_on[feature]; }
void fm_disable_feature(fm_feature feature) { is_on[feature] = false; }
