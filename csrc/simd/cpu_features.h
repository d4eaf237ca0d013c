/* Instructions that a processor may have besides its instruction set, each whatever the others. */
#ifndef FM_CPU_FEATURES_H
#define FM_CPU_FEATURES_H

#include "../runtime/common.h"

typedef enum { FM_VNNI, FM_BF16, FM_N_FEATURES } fm_feature;

/* Ends with NULL. */
extern const char *const fm_feature_names[];

/* 64 with AVX-512, 32 with AVX2 and FMA, and otherwise 16. */
size_t fm_widest_vector_bytes(void);

/* Whether the feature is in use. */
bool fm_has_feature(fm_feature feature);

/* These two are to be called before any other work. The first turns on all that the processor has
 * for vectors of this size. */
void fm_detect_features(size_t vector_bytes);
void fm_disable_feature(fm_feature feature);

#endif
