/* Lays sparse source rows out by column, in slots and lists. */
#ifndef FM_PACK_SPARSE_H
#define FM_PACK_SPARSE_H

#include "../simd/kernel.h"

/* For a pack whose rows and width are set. Returns false if memory is short. */
bool fm_pack_sparse(fm_pack *pack, size_t n_threads);

#endif
