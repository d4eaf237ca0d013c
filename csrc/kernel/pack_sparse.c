/* Lays sparse source rows out by column, in slots and lists. */
#include "pack_sparse.h"

#include <string.h>

#include "../runtime/pool.h"
#include "../simd/simd.h"

/* A slot costs every source one vector lane. A list costs each user about this many vectors, or at
 * most that many lanes. */
#define ENTRY_VECTORS 4
#define MAX_ENTRY_LANES 32
/* More slots than this outgrow the nearest caches, and an entry then costs only that many. */
#define MAX_NEAR_SLOTS 400
#define ENTRY_FAR_VECTORS 1.5
/* Fewer entries are placed before another thread has joined in. */
#define PARALLEL_ENTRIES 2048
#define MAX_STRIPS (FM_MAX_PACK / 16)

typedef struct {
    int32_t list, source;
    double value;
} list_entry;

typedef struct {
    fm_pack *pack;
    size_t strip_cols;
    /* Each strip's entries that belong in lists, with room for all its entries and one more. */
    list_entry *entries;
    size_t starts[MAX_STRIPS + 1], counts[MAX_STRIPS];
} filling;

static fm_row source_row(const fm_pack *pack, size_t s) {
    return fm_row_of(&pack->data->X, (size_t)pack->rows[s]);
}

/* Leaves each used column's number of users in `places`. */
static void count_users(filling *job) {
    fm_pack *pack = job->pack;
    int32_t *restrict places = pack->places, *restrict used = pack->used;
    for (size_t i = 0; i < pack->n_used; i++) places[used[i]] = 0;
    for (size_t s = 0; s < pack->count; s++) {
        const fm_row row = source_row(pack, s);
        __builtin_prefetch(row.columns, 0, 2);
        __builtin_prefetch(row.columns + FM_MIN(row.count, 16), 0, 2);
    }
    size_t n_used = 0, n_entries = 0;
    for (size_t first = 0, strip = 0; first < pack->count; first += job->strip_cols) {
        for (size_t s = first; s < FM_MIN(pack->count, first + job->strip_cols); s++) {
            const fm_row row = source_row(pack, s);
            for (size_t e = 0; e < row.count; e++)
                n_used += places[used[n_used] = row.columns[e]]++ == 0;
            n_entries += row.count;
        }
        job->starts[++strip] = ++n_entries;
    }
    pack->n_used = n_used;
}

/* The fewest users for which a column gets a slot. */
static int32_t least_slot_users(const fm_pack *pack) {
    const size_t lanes = fm_simd_for(pack->dtype)->lanes;
    const int32_t if_near =
        (int32_t)fm_ceil_div(pack->count, FM_MIN(ENTRY_VECTORS * lanes, MAX_ENTRY_LANES));
    size_t n_slots = 0;
    for (size_t i = 0; i < pack->n_used && n_slots <= MAX_NEAR_SLOTS; i++)
        n_slots += pack->places[pack->used[i]] >= if_near;
    if (n_slots <= MAX_NEAR_SLOTS) return if_near;
    return (int32_t)fm_ceil_div(pack->count, (size_t)(ENTRY_FAR_VECTORS * (double)lanes));
}

/* Returns the cells that the lists take. Until a list is full, its first cell says where the next
 * entry goes. */
static size_t assign_places(fm_pack *pack, int32_t slot_users, bool sets_places) {
    size_t n_slots = 0, n_cells = 0;
    for (size_t i = 0; i < pack->n_used; i++) {
        int32_t *place = &pack->places[pack->used[i]];
        const int32_t n_users = *place, start = (int32_t)n_cells;
        const bool has_slot = n_users >= slot_users;
        n_slots += has_slot;
        n_cells += has_slot ? 0 : (size_t)n_users + 1;
        if (!sets_places) continue;
        *place = has_slot ? (int32_t)n_slots : ~start;
        if (has_slot) continue;
        pack->list_sources[start + n_users] = -1;
        pack->list_sources[start] = start + n_users - 1;
    }
    pack->n_slots = n_slots;
    return n_cells;
}

FM_INLINE void fill_strip_of(filling *job, size_t strip, const fm_dtype dtype,
                             const fm_dtype stored) {
    const fm_pack *pack = job->pack;
    const size_t width = job->strip_cols, first = strip * width;
    const double scale = pack->kernel->scale;
    const int32_t *places = pack->places;
    void *slots = fm_at(pack->panels, dtype, first * pack->n_slots);
    memset(slots, 0, pack->n_slots * width * fm_size_of(dtype));
    list_entry *entries = job->entries + job->starts[strip];
    size_t count = 0;
    union {
        float narrow;
        double wide;
    } discarded;
    for (size_t s = first; s < FM_MIN(pack->count, first + width); s++) {
        if (s + 2 < pack->count) fm_prefetch_row(&pack->data->X, (size_t)pack->rows[s + 2]);
        const fm_row row = source_row(pack, s);
        /* Writes both ways and keeps the one that applies: a branch would be mispredicted. */
        for (size_t e = 0; e < row.count; e++) {
            const int32_t place = places[row.columns[e]];
            const double value = fm_get(row.values, stored, e) * scale;
            void *ends[2] = {&discarded,
                             fm_at(slots, dtype, (size_t)FM_MAX(place - 1, 0) * width + s - first)};
            fm_set(ends[place > 0], dtype, 0, value);
            entries[count] = (list_entry){~place, (int32_t)s, value};
            count += place < 0;
        }
    }
    job->counts[strip] = count;
}

static void fill_strip(void *context, size_t strip, void *scratch) {
    (void)scratch;
    filling *job = context;
    const fm_dtype stored = job->pack->data->X.dtype;
    if (job->pack->dtype == FM_FLOAT32) fill_strip_of(job, strip, FM_FLOAT32, stored);
    else fill_strip_of(job, strip, FM_FLOAT64, stored);
}

/* Lists fill from the back, so their sources ascend. */
static void fill_lists(const filling *job, size_t n_strips) {
    const fm_pack *pack = job->pack;
    for (size_t strip = n_strips; strip-- > 0;)
        for (size_t i = job->counts[strip]; i-- > 0;) {
            const list_entry entry = job->entries[job->starts[strip] + i];
            const int32_t at = pack->list_sources[entry.list]--;
            pack->list_sources[at] = entry.source;
            fm_set(pack->list_values, pack->dtype, (size_t)at, entry.value);
        }
}

bool fm_pack_sparse(fm_pack *pack, size_t n_threads) {
    const fm_kernel_rows *data = pack->data;
    if (!pack->places) {
        pack->places = FM_NEW(&pack->arena, int32_t, data->X.n_cols);
        const size_t most_used = FM_MIN(data->X.n_cols, FM_MAX_PACK * data->widest_row);
        pack->used = fm_empty(&pack->arena, most_used + 1, sizeof(int32_t));
    }
    if (pack->arena.failed) return false;
    filling job = {.pack = pack, .strip_cols = fm_simd_for(pack->dtype)->strip_cols};
    const size_t n_strips = pack->width / job.strip_cols, size = fm_size_of(pack->dtype);
    assert(n_strips <= MAX_STRIPS);
    count_users(&job);
    const int32_t slot_users = least_slot_users(pack);
    const size_t n_entries = job.starts[n_strips],
                 n_cells = fm_round_up(assign_places(pack, slot_users, false), 4),
                 n_values = pack->n_slots * pack->width;
    const size_t bytes = (n_values + n_cells) * size + n_cells * sizeof(int32_t);
    if (n_cells > INT32_MAX ||
        !(pack->panels = fm_pack_reserve(pack, bytes + n_entries * sizeof(list_entry))))
        return false;
    pack->list_values = fm_at(pack->panels, pack->dtype, n_values);
    pack->list_sources = fm_at(pack->list_values, pack->dtype, n_cells);
    job.entries = (list_entry *)(void *)(pack->list_sources + n_cells);
    assign_places(pack, slot_users, true);
    fm_parallel_for(n_strips, n_entries < PARALLEL_ENTRIES ? 1 : n_threads, fill_strip, &job);
    fill_lists(&job, n_strips);
    return true;
}
