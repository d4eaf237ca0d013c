/* Allocations that are checked once and freed together. */
#ifndef FM_ARENA_H
#define FM_ARENA_H

#include "common.h"

/* Starts zeroed. `failed` stays set once any allocation has returned NULL. */
typedef struct {
    struct fm_block *newest;
    bool failed;
} fm_arena;

/* Memory aligned for any vector: cleared by fm_zeros, left as it comes by fm_empty. */
void *fm_zeros(fm_arena *arena, size_t count, size_t size);
void *fm_empty(fm_arena *arena, size_t count, size_t size);
void fm_arena_free(fm_arena *arena);

/* A task's working memory. */
typedef struct {
    void *memory;
    size_t bytes;
} fm_scratch;

FM_INLINE fm_scratch fm_scratch_new(fm_arena *arena, size_t bytes) {
    return (fm_scratch){fm_empty(arena, bytes, 1), bytes};
}

#define FM_NEW(arena, type, count) ((type *)fm_zeros(arena, count, sizeof(type)))

#endif
