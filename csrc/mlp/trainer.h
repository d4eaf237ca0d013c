/* Runs a multilayer perceptron over data: to train it, for its gradient, or for its outputs. */
#ifndef FM_TRAINER_H
#define FM_TRAINER_H

#include "../runtime/arena.h"
#include "../runtime/governor.h"
#include "../runtime/schedule.h"
#include "../simd/network.h"

/* The vectors that have one value for each parameter. */
typedef enum { FM_PARAMETERS, FM_GRADIENT, FM_FIRST_MOMENTS, FM_SECOND_MOMENTS } fm_vector;

/* With two shards on two cores, the second may have its own copy of the weights and the moments.
 * Both then make the same update, and only the gradients cross between the cores. The update opens
 * the next part, so the shards write to a second pair of gradients by turns. The twin has its own
 * buffers too: a core's prefetcher runs on past its last row, and would take the other's lines. */
typedef struct {
    fm_network network;
    void *vectors[4], *other_gradients[2];
} fm_twin;

enum { FM_N_GOVERNORS = 3 };

typedef struct {
    fm_arena arena;
    fm_network network;
    bool is_sparse;
    size_t capacity; /* rows that the buffers hold; a larger batch goes through in parts */
    size_t n_packed;
    void *vectors[4]; /* allocated on first use */
    /* Where the gradient is smaller than the layers' outputs, each shard of the rows gets one of
     * its own, so that less has to cross between cores. The number depends on the shape alone. */
    size_t n_shards;
    void *shard_gradients[FM_MAX_SHARDS];
    fm_twin twin;
    fm_governor governors[FM_N_GOVERNORS]; /* each weighs a number of threads against more */
    fm_weight_block *blocks;
    size_t n_blocks;
    double *block_squares, *row_losses;
} fm_trainer;

/* `sizes` has n_layers + 1 entries. Without `learns` there is no room for a backward pass.
 * Returns NULL if memory is short. */
fm_trainer *fm_trainer_new(fm_network shape, const int64_t *sizes, size_t batch_size, bool sparse,
                           bool learns, size_t n_threads);
void fm_trainer_free(fm_trainer *trainer);

/* Returns the packed vector, zero at first, or NULL if memory is short. */
void *fm_trainer_vector(fm_trainer *trainer, fm_vector which);

/* Copies one layer's weights (fan_in, fan_out) and biases into or out of a packed vector. */
bool fm_trainer_copy(fm_trainer *trainer, fm_vector which, size_t layer, void *weights,
                     void *biases, bool inwards, size_t n_threads);

/* Lets a network that does not learn read one layer from these arrays, if that is faster than a
 * copy. Returns false if it is not. */
bool fm_trainer_borrow(fm_trainer *trainer, size_t layer, const void *weights, const void *biases);

/* For these two, lack of memory shows in the arena. */
void fm_allocate_buffers(fm_trainer *trainer, fm_layer *layers, size_t index, bool learns);
void fm_twin_allocate(fm_trainer *trainer);
/* Copies the weights and the moments to the twin. */
void fm_twin_catch_up(fm_trainer *trainer);

/* One pass over the rows. A batch's loss is (sum_i w_i loss_i + alpha |W|^2 / 2) / sum_i w_i.
 * It ends as FM_CONVERGED, or as FM_DIVERGED when the loss is no longer finite. */
typedef struct {
    fm_problem base;
    fm_trainer *trainer;
    fm_batch data;  /* X, the targets, the weights, the units, `training` and `dropout` */
    int32_t *order; /* the rows to visit; NULL for all */
    size_t n_rows, batch_size;
    bool shuffle;
    uint64_t seed;
    fm_update update; /* the optimiser and its constants */
    double alpha;
    int64_t n_steps; /* in and out: Adam's clock */
    void *outputs;   /* (n_rows, n_outputs), or NULL */

    /* Out: the two terms of each batch's loss, times its rows and summed. */
    double data_loss, penalty_loss;
    double *output_losses; /* (n_outputs), or NULL: each output's part of data_loss is added */
    size_t n_done;
} fm_epoch;

extern const fm_solver fm_epoch_solver;

#endif
