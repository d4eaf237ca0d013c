/* A multilayer perceptron as the vector code sees it. */
#ifndef FM_NETWORK_H
#define FM_NETWORK_H

#include "../runtime/matrix.h"

/* Each loss implies the output's activation: softmax, logistic, exp for Poisson, else none. */
typedef enum {
    FM_SOFTMAX_LOSS,
    FM_LOGISTIC_LOSS,
    FM_POISSON_LOSS,
    FM_SQUARED_LOSS,
    FM_ABSOLUTE_LOSS,
    FM_HUBER_LOSS,
} fm_loss;

/* A batch's values in bfloat16. A product pairs the values along its depth, which is a row's length
 * in the two passes and the batch's in the gradient, so they are kept both ways. */
typedef struct {
    void *along;  /* (batch, along_stride): columns 2 j and 2 j + 1 of a row */
    void *across; /* rows 2 i and 2 i + 1 of a column, with the strides of a product's B */
    size_t along_stride, across_stride, panel_stride;
} fm_rounded;

/* A layer's parameters are a product's B: panels of fan_in rows of weights and one of biases.
 * The gradient and the optimiser's moments have the same layout. */
typedef struct {
    size_t fan_in, fan_out;
    size_t offset, panel_stride; /* in the packed vectors */
    /* A network that only predicts may read a layer from the caller's arrays,
     * (fan_in, fan_out) and (fan_out), instead. */
    const void *plain_weights, *plain_biases;
    void *transposed; /* the weights as B of the backward product */
    /* (batch, input_stride): the outputs of the layer before. The first layer has none if X is
     * sparse, or if the network only predicts, and so takes the rows in order. */
    const void *inputs;
    size_t input_stride, stride;
    void *outputs, *deltas; /* (batch, stride) */
    void *slopes;           /* of the activation, with dropout; unused by plain ReLU */
    /* Only for products in bfloat16. The weights have the parameters' strides, and pairs of rows
     * fill half of each panel. So do pairs of columns in `transposed`. */
    void *rounded_weights;
    fm_rounded rounded_inputs, rounded_deltas;
} fm_layer;

typedef struct {
    fm_dtype dtype;
    int activation; /* its place in the vector code's `activation_names` */
    fm_loss loss;
    double huber_delta;
    bool is_bfloat16; /* its products are; that is for a dense float32 network that learns */
    size_t n_layers;
    fm_layer *layers;
    void *parameters;
} fm_network;

/* Rows `rows` of X, which are the rows 0, 1, ... of the layers' buffers. */
typedef struct {
    const fm_matrix *X;
    const int32_t *rows;
    size_t n_rows;
    const int32_t *labels; /* for the softmax loss */
    const void *targets;   /* (X.n_rows, n_outputs), for the others */
    const double *weights; /* may be NULL */
    double scale;          /* multiplies the gradient */
    double *row_losses;    /* out */
    /* The units that training works in. Each may be NULL. */
    const double *column_units;  /* (2, n_cols): dense rows enter as (x - shift) / scale */
    const double *target_scales; /* (n_outputs): see `scaled_loss` */
    double *output_losses;       /* out: (n_rows, n_outputs), the terms of row_losses */
    bool training;
    double dropout;
    uint64_t dropout_seed;

    /* A sparse batch by columns, for the first layer's gradient. */
    int64_t *column_starts;
    int32_t *column_rows;
    void *column_values;
} fm_batch;

enum { FM_MAX_SHARDS = 4 };

typedef enum { FM_GRADIENT_ONLY, FM_SGD, FM_NESTEROV, FM_ADAM } fm_optimiser;

typedef struct {
    fm_optimiser optimiser;
    double rate; /* with Adam's bias correction */
    double momentum, second_momentum, epsilon;
    /* The gradient is that of rows [first_row, end_row), if there are any, plus the stored
     * gradients, plus penalty * weights. */
    size_t first_row, end_row;
    const void *stored[FM_MAX_SHARDS + 1];
    size_t n_stored;
    double penalty;
    void *gradient; /* where FM_GRADIENT_ONLY leaves it */
    void *first_moments, *second_moments;
} fm_update;

/* Rows [first, end) of a layer's parameters, where row fan_in is the biases, in the columns
 * [first_col, end_col), which start a panel. */
typedef struct {
    size_t layer, first, end, first_col, end_col;
} fm_weight_block;

/* Rows whose gradient is computed and used at once, while it is in the nearest cache. */
enum { FM_UPDATE_ROWS = 48 };

#endif
