/* One pass of a network over the rows. Each part of a batch takes two parallel loops: forward and
 * backward over blocks of rows, then gradient and update over blocks of weights. */
#include <math.h>
#include <string.h>

#include "../runtime/denormals.h"
#include "../runtime/pool.h"
#include "../runtime/random.h"
#include "../simd/simd.h"
#include "trainer.h"

/* Forward multiply-adds in a part below which moving data between cores costs more than it saves.
 */
#define PARALLEL_COST 200000
#define MAX_TASK_ROWS 108
/* Fewer batches do not repay making a twin. */
#define MIN_TWIN_BATCHES 5

typedef struct {
    fm_arena arena;
    fm_epoch *epoch;
    const fm_simd *simd;
    size_t n_threads, task_rows, n_shards, shard_rows;
    /* With more threads than shards, a shard's gradient is left to the blocks of weights. */
    bool is_task_a_shard;
    int32_t *numbered_rows;
    fm_batch part;
    fm_update update;
    size_t cursor, batch_end, n_asked; /* the last, of the governors */
    double batch_loss;
    bool may_twin, is_twinned;
    bool is_update_due; /* `update` is that of the last batch, which had this share of the loss */
    double due_share;
} epoch_state;

static bool allocate_vectors(epoch_state *s) {
    fm_trainer *t = s->epoch->trainer;
    fm_update *update = &s->epoch->update;
    if (update->optimiser == FM_GRADIENT_ONLY || s->epoch->batch_size > t->capacity)
        update->gradient = fm_trainer_vector(t, FM_GRADIENT);
    if (update->optimiser != FM_GRADIENT_ONLY)
        update->first_moments = fm_trainer_vector(t, FM_FIRST_MOMENTS);
    if (update->optimiser == FM_ADAM)
        update->second_moments = fm_trainer_vector(t, FM_SECOND_MOMENTS);
    const fm_matrix *X = s->part.X;
    if (fm_is_sparse(X)) {
        size_t n_entries = FM_MIN(t->capacity * fm_widest_row(X), fm_row_start(X, X->n_rows));
        s->part.column_starts = fm_empty(&s->arena, X->n_cols + 2, sizeof(int64_t));
        s->part.column_rows = fm_empty(&s->arena, n_entries, sizeof(int32_t));
        s->part.column_values = fm_empty(&s->arena, n_entries, fm_size_of(X->dtype));
    }
    s->may_twin = s->n_threads > 1 && t->n_shards == 2 && !update->gradient &&
                  s->epoch->n_rows >= MIN_TWIN_BATCHES * s->epoch->batch_size;
    if (s->may_twin) fm_twin_allocate(t);
    return !t->arena.failed;
}

static size_t count_outputs(const fm_network *network) {
    return network->layers[network->n_layers - 1].fan_out;
}

static void *start(fm_problem *base, size_t n_threads) {
    fm_epoch *epoch = (fm_epoch *)base;
    const fm_trainer *t = epoch->trainer;
    assert(epoch->n_rows > 0 && epoch->batch_size > 0 && (epoch->order || !epoch->shuffle));
    assert(epoch->data.X->n_cols == t->network.layers[0].fan_in);
    assert(epoch->data.X->dtype == t->network.dtype && fm_is_sparse(epoch->data.X) == t->is_sparse);
    fm_arena arena = {0};
    epoch_state *s = FM_NEW(&arena, epoch_state, 1);
    if (!s) return NULL;
    *s = (epoch_state){
        .arena = arena, .epoch = epoch, .simd = fm_simd_for(t->network.dtype), .part = epoch->data};
    s->n_threads = t->capacity * t->n_packed < PARALLEL_COST ? 1 : n_threads;
    s->part.row_losses = t->row_losses;
    if (epoch->output_losses)
        s->part.output_losses =
            fm_empty(&s->arena, t->capacity * count_outputs(&t->network), sizeof(double));
    s->numbered_rows = fm_empty(&s->arena, t->capacity, sizeof(int32_t));
    if ((s->part.training && !allocate_vectors(s)) || s->arena.failed) {
        fm_arena_free(&s->arena);
        return NULL;
    }
    return s;
}

static bool has_targets(const fm_batch *batch) { return batch->labels || batch->targets; }

/* The update that is due, on the network or on its twin. */
static void update_copy(const epoch_state *s, bool is_twin) {
    fm_trainer *t = s->epoch->trainer;
    fm_update update = s->update;
    if (is_twin) {
        update.first_moments = t->twin.vectors[FM_FIRST_MOMENTS];
        update.second_moments = t->twin.vectors[FM_SECOND_MOMENTS];
    }
    for (size_t i = 0; i < t->n_blocks; i++) {
        double squares = s->simd->network_update(is_twin ? &t->twin.network : &t->network, &s->part,
                                                 &update, &t->blocks[i]);
        if (!is_twin) t->block_squares[i] = squares;
    }
}

static void store_gradient(const epoch_state *s, const fm_network *network, size_t shard,
                           const fm_weight_block *block) {
    const fm_update rows = {.first_row = shard * s->shard_rows,
                            .end_row = FM_MIN(s->part.n_rows, (shard + 1) * s->shard_rows),
                            .gradient = s->epoch->trainer->shard_gradients[shard]};
    s->simd->network_gradient(network, &s->part, &rows, block);
}

static void pass_rows(void *state, size_t task, void *scratch) {
    (void)scratch;
    const epoch_state *s = state;
    const fm_trainer *t = s->epoch->trainer;
    const fm_network *network = s->is_twinned && task ? &t->twin.network : &t->network;
    size_t first = task * s->task_rows, end = FM_MIN(s->part.n_rows, first + s->task_rows);
    uint64_t mode = fm_flush_denormals();
    if (s->is_update_due) update_copy(s, task);
    s->simd->network_forward(network, &s->part, first, end);
    if (has_targets(&s->part)) s->simd->network_loss(network, &s->part, first, end);
    if (s->part.training) s->simd->network_backward(network, &s->part, first, end);
    for (size_t l = network->n_layers; s->is_task_a_shard && l-- > 0;) {
        const fm_layer *layer = &network->layers[l];
        store_gradient(s, network, task,
                       &(fm_weight_block){l, 0, layer->fan_in + 1, 0, layer->fan_out});
    }
    if (s->epoch->outputs) {
        size_t n_outputs = count_outputs(network);
        s->simd->network_output(network, first, end,
                                fm_at(s->epoch->outputs, network->dtype, s->cursor * n_outputs));
    }
    fm_restore_float_mode(mode);
}

static void update_weights(void *state, size_t task, void *scratch) {
    (void)scratch;
    const epoch_state *s = state;
    fm_trainer *t = s->epoch->trainer;
    /* The moments of a dead unit decay into denormals, which are slow. */
    uint64_t mode = fm_flush_denormals();
    for (size_t shard = 0; !s->is_task_a_shard && shard < s->n_shards; shard++)
        store_gradient(s, &t->network, shard, &t->blocks[task]);
    t->block_squares[task] =
        s->simd->network_update(&t->network, &s->part, &s->update, &t->blocks[task]);
    fm_restore_float_mode(mode);
}

/* A counting sort of the part's entries by column. */
static void index_by_column(fm_batch *part) {
    const fm_matrix *X = part->X;
    int64_t *starts = part->column_starts;
    memset(starts, 0, (X->n_cols + 2) * sizeof *starts);
    for (size_t i = 0; i < part->n_rows; i++) {
        fm_row row = fm_row_of(X, (size_t)part->rows[i]);
        for (size_t e = 0; e < row.count; e++) starts[(size_t)row.columns[e] + 2]++;
    }
    for (size_t j = 2; j < X->n_cols + 2; j++) starts[j] += starts[j - 1];
    for (size_t i = 0; i < part->n_rows; i++) {
        fm_row row = fm_row_of(X, (size_t)part->rows[i]);
        for (size_t e = 0; e < row.count; e++) {
            size_t at = (size_t)starts[(size_t)row.columns[e] + 1]++;
            part->column_rows[at] = (int32_t)i;
            fm_set(part->column_values, X->dtype, at, fm_get(row.values, X->dtype, e));
        }
    }
}

static void open_batch(epoch_state *s) {
    fm_epoch *epoch = s->epoch;
    s->batch_end = FM_MIN(epoch->n_rows, s->cursor + epoch->batch_size);
    if (epoch->shuffle)
        fm_shuffle(epoch->order, epoch->n_rows, s->cursor, s->batch_end, &epoch->seed);
    double total_weight = s->part.weights ? 0 : (double)(s->batch_end - s->cursor);
    for (size_t i = s->cursor; s->part.weights && i < s->batch_end; i++)
        total_weight += s->part.weights[fm_index(epoch->order, i)];
    s->part.scale = total_weight > 0 ? 1 / total_weight : 0;
    s->batch_loss = 0;
}

/* Only the last part of a batch moves the weights; the others store their gradient. */
static void plan_update(epoch_state *s, bool is_last) {
    fm_epoch *epoch = s->epoch;
    s->update = epoch->update;
    s->update.end_row = s->n_shards ? 0 : s->part.n_rows;
    for (size_t i = 0; i < s->n_shards; i++)
        s->update.stored[s->update.n_stored++] = epoch->trainer->shard_gradients[i];
    if (s->cursor > epoch->n_done) s->update.stored[s->update.n_stored++] = s->update.gradient;
    s->update.penalty = is_last ? epoch->alpha * s->part.scale : 0;
    if (!is_last) s->update.optimiser = FM_GRADIENT_ONLY;
    if (s->update.optimiser != FM_ADAM) return;
    double t = (double)++epoch->n_steps;
    s->update.rate *=
        sqrt(1 - pow(s->update.second_momentum, t)) / (1 - pow(s->update.momentum, t));
}

static void count_penalty(epoch_state *s, double share) {
    const fm_trainer *t = s->epoch->trainer;
    for (size_t i = 0; i < t->n_blocks; i++)
        s->epoch->penalty_loss += s->epoch->alpha / 2 * t->block_squares[i] * share;
    s->is_update_due = false;
}

static void make_due_update(epoch_state *s) {
    if (!s->is_update_due) return;
    fm_parallel_for(s->epoch->trainer->n_blocks, 1, update_weights, s);
    count_penalty(s, s->due_share);
}

static void use_twin(epoch_state *s, bool is_wanted) {
    if (is_wanted && !s->is_twinned) fm_twin_catch_up(s->epoch->trainer);
    if (!is_wanted) make_due_update(s);
    s->is_twinned = is_wanted;
}

static void put_off_update(epoch_state *s, double share) {
    fm_trainer *t = s->epoch->trainer;
    s->is_update_due = true, s->due_share = share;
    for (size_t i = 0; i < 2; i++) {
        void *written = t->shard_gradients[i];
        t->shard_gradients[i] = t->twin.other_gradients[i];
        t->twin.other_gradients[i] = written;
    }
}

static void open_part(epoch_state *s) {
    fm_epoch *epoch = s->epoch;
    fm_batch *part = &s->part;
    if (s->cursor == s->batch_end) open_batch(s);
    part->n_rows = FM_MIN(epoch->trainer->capacity, s->batch_end - s->cursor);
    part->rows = epoch->order ? epoch->order + s->cursor : s->numbered_rows;
    for (size_t i = 0; !epoch->order && i < part->n_rows; i++)
        s->numbered_rows[i] = (int32_t)(s->cursor + i);
    if (part->dropout > 0) part->dropout_seed = fm_random(&epoch->seed);
}

static size_t rows_of_each(size_t n_rows, size_t n_tasks) {
    return fm_round_up(fm_ceil_div(n_rows, n_tasks), 2);
}

static void pass_part(epoch_state *s, size_t n_threads) {
    const fm_trainer *t = s->epoch->trainer;
    const fm_batch *part = &s->part;
    const bool is_sharded = part->training && t->n_shards,
               is_task_a_shard = is_sharded && n_threads <= t->n_shards;
    size_t n_tasks = fm_round_up(fm_ceil_div(part->n_rows, MAX_TASK_ROWS), n_threads);
    s->task_rows = rows_of_each(part->n_rows, is_task_a_shard ? t->n_shards : n_tasks);
    n_tasks = fm_ceil_div(part->n_rows, s->task_rows);
    use_twin(s, s->may_twin && n_threads == 2 && n_tasks == 2);
    s->is_task_a_shard = is_task_a_shard;
    s->shard_rows = is_sharded ? rows_of_each(part->n_rows, t->n_shards) : 0;
    s->n_shards = is_sharded ? fm_ceil_div(part->n_rows, s->shard_rows) : 0;
    fm_parallel_for(n_tasks, n_threads, pass_rows, s);
    if (s->is_update_due) count_penalty(s, s->due_share);
    for (size_t i = 0; has_targets(part) && i < part->n_rows; i++)
        s->batch_loss += part->row_losses[i];
}

static void count_output_losses(const epoch_state *s, double share) {
    const size_t n_outputs = count_outputs(&s->epoch->trainer->network);
    for (size_t i = 0; i < s->part.n_rows; i++)
        for (size_t j = 0; j < n_outputs; j++)
            s->epoch->output_losses[j] += s->part.output_losses[i * n_outputs + j] * share;
}

/* Goes up from one thread for as long as each governor finds that more are faster. */
static size_t choose_threads(epoch_state *s) {
    static const size_t counts[FM_N_GOVERNORS] = {1, 2, 8};
    fm_governor *governors = s->epoch->trainer->governors;
    for (s->n_asked = 0; s->n_asked < FM_N_GOVERNORS && counts[s->n_asked] < s->n_threads;) {
        const size_t i = s->n_asked++;
        if (!fm_governor_allows(&governors[i])) return counts[i];
    }
    return s->n_threads;
}

static fm_status step(void *state) {
    epoch_state *s = state;
    fm_epoch *epoch = s->epoch;
    fm_trainer *t = epoch->trainer;
    fm_batch *part = &s->part;
    open_part(s);
    const size_t n_threads = choose_threads(s);
    pass_part(s, n_threads);
    if (!isfinite(s->batch_loss)) return FM_DIVERGED;

    const bool is_last = s->cursor + part->n_rows == s->batch_end;
    const double share = (double)(s->batch_end - epoch->n_done) * part->scale;
    if (epoch->output_losses) count_output_losses(s, share);
    if (part->training) {
        if (fm_is_sparse(part->X)) index_by_column(part);
        plan_update(s, is_last);
        if (s->is_twinned) put_off_update(s, share);
        else fm_parallel_for(t->n_blocks, n_threads, update_weights, s);
        if (is_last && !s->is_twinned) count_penalty(s, share);
    }
    for (size_t i = 0; i < s->n_asked; i++)
        fm_governor_note(&t->governors[i], (double)part->n_rows * (part->training ? 3 : 1));
    s->cursor += part->n_rows;
    if (!is_last) return FM_RUNNING;
    epoch->data_loss += s->batch_loss * share;
    epoch->n_done = s->batch_end;
    return s->cursor < epoch->n_rows ? FM_RUNNING : FM_CONVERGED;
}

static void finish(void *state) {
    epoch_state *s = state;
    make_due_update(s);
    fm_arena_free(&s->arena);
}

const fm_solver fm_epoch_solver = {start, step, finish};
