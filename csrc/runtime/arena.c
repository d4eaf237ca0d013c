/* Allocations that are checked once and freed together. */
#include "arena.h"

#include <stdlib.h>

#include "system.h"

#define ALIGNMENT 64
#define LARGE_BYTES ((size_t)4 << 20)

struct fm_block {
    struct fm_block *older;
};

static void *allocate(fm_arena *arena, size_t count, size_t size, bool cleared) {
    size_t bytes;
    struct fm_block *block = NULL;
    /* The header and the padding after the data keep blocks of different threads a line apart. */
    if (!arena->failed && !__builtin_mul_overflow(count, size, &bytes) && bytes < SIZE_MAX / 4) {
        bytes = fm_round_up(bytes, ALIGNMENT) + ALIGNMENT + sizeof *block;
        block = cleared ? calloc(1, bytes) : malloc(bytes);
    }
    if (!block) {
        arena->failed = true;
        return NULL;
    }
    if (bytes >= LARGE_BYTES) fm_advise_large(block, bytes);
    block->older = arena->newest;
    arena->newest = block;
    return (char *)block + (fm_round_up((size_t)(block + 1), ALIGNMENT) - (size_t)block);
}

void *fm_zeros(fm_arena *arena, size_t count, size_t size) {
    return allocate(arena, count, size, true);
}

void *fm_empty(fm_arena *arena, size_t count, size_t size) {
    return allocate(arena, count, size, false);
}

void fm_arena_free(fm_arena *arena) {
    /* The arena may itself live in one of its blocks. */
    struct fm_block *block = arena->newest;
    *arena = (fm_arena){0};
    while (block) {
        struct fm_block *older = block->older;
        free(block);
        block = older;
    }
}
