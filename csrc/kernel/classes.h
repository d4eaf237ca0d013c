/* The kernel values within each class, which every pair that has the class would compute alike. */
#ifndef FM_CLASSES_H
#define FM_CLASSES_H

#include "../runtime/arena.h"

typedef struct fm_classes fm_classes;
typedef struct fm_class fm_class;

/* A problem's rows are the first class's and then the second's, which may be none. A class is NULL
 * if its values are not shared. */
typedef struct {
    size_t n_first;
    fm_class *classes[2];
} fm_class_pair;

/* For data of n_rows rows. It keeps at most `bytes` of values. NULL if memory is short. */
fm_classes *fm_classes_new(size_t n_rows, fm_dtype dtype, size_t bytes);
void fm_classes_free(fm_classes *all);

/* Enters a problem, before any is solved. Its first class is the leading run of equal signs. The
 * rows stay borrowed. */
fm_class_pair fm_classes_add(fm_classes *all, const int32_t *rows, const double *signs,
                             size_t count);

/* The problems that share the class's values of this type; 1 for NULL. */
size_t fm_class_users(const fm_class *own, fm_dtype dtype);

/* These two may run in any threads at once, and never wait. `block` is (count, stride).
 * Fetching returns false if the values have not been offered yet. */
bool fm_class_fetch(const fm_class *own, fm_dtype dtype, void *block, size_t stride,
                    size_t n_threads);
void fm_class_offer(fm_class *own, fm_dtype dtype, const void *block, size_t stride,
                    size_t n_threads);

#endif
