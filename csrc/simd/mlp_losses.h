/* The output layer: its activation, its loss on raw scores, and that loss's derivative. */

FM_INLINE mask within(size_t at, size_t count) {
    return lane_numbers() + (real_bits)at < (real_bits)count;
}

/* Writes exp(score - the largest) and returns their sum. Padding comes out as 0. */
FM_INLINE real exponentiate(const real *scores, size_t count, real *out, real *largest) {
    vec most = splat(-FAR_AWAY), sum = splat(0);
    for (size_t at = 0; at < count; at += LANES)
        most = vec_max(most, choose(within(at, count), load(scores + at), most));
    *largest = max_lane(most);
    for (size_t at = 0; at < count; at += LANES) {
        vec term = keep_where(within(at, count), vec_exp(load(scores + at) - *largest));
        store(out + at, term);
        sum += term;
    }
    return sum_lanes(sum);
}

FM_INLINE double softmax_loss(const real *scores, size_t count, int32_t label, real factor,
                              real *deltas) {
    real largest, total = exponentiate(scores, count, deltas, &largest);
    for (size_t at = 0; at < count; at += LANES) {
        vec own = keep_where(lane_numbers() + (real_bits)at == label, splat(factor));
        store(deltas + at, load(deltas + at) * (factor / total) - own);
    }
    return BY_DTYPE(logf, log)(total) + (largest - scores[label]);
}

/* The loss of one output, with its derivative by the raw score. */
FM_INLINE real output_loss(const fm_network *network, real score, real target, real *slope) {
    const real error = score - target, size = BY_DTYPE(fabsf, fabs)(error),
               delta = (real)network->huber_delta;
    switch (network->loss) {
    case FM_LOGISTIC_LOSS: {
        /* log(1 + e^z) = max(z, 0) + log(1 + e^-|z|), so exp cannot overflow. */
        real small = vec_exp(-vec_abs(splat(score)))[0];
        *slope = (score > 0 ? 1 : small) / (1 + small) - target;
        return FM_MAX(score, 0) - target * score + BY_DTYPE(logf, log)(1 + small);
    }
    case FM_POISSON_LOSS: {
        real mean = BY_DTYPE(expf, exp)(score);
        *slope = mean - target;
        return mean - target + (target > 0 ? target * (BY_DTYPE(logf, log)(target) - score) : 0);
    }
    case FM_ABSOLUTE_LOSS: *slope = (real)((error > 0) - (error < 0)); return size;
    case FM_HUBER_LOSS:
        *slope = FM_MAX(-delta, FM_MIN(delta, error));
        return size <= delta ? error * error / 2 : delta * (size - delta / 2);
    default: *slope = error; return error * error / 2;
    }
}

/* The same for a target (y - centre) / scale, in a form whose slope is near 1 at any scale.
 * Huber's delta is divided by the scale too, and the loss by that delta if it is below 1.
 * For Poisson's, `scale` is relative to the centre: mean / centre = exp(scale * score). */
FM_INLINE real scaled_loss(const fm_network *network, real score, real target, double scale,
                           real *slope) {
    if (network->loss == FM_POISSON_LOSS) {
        const double mean = expm1(scale * score), count = scale * target; /* each less 1 */
        const double log_term = count > -1 ? (1 + count) * (log1p(count) - scale * score) : 0;
        *slope = (real)((mean - count) / scale);
        return (real)((mean - count + log_term) / (scale * scale));
    }
    if (network->loss != FM_HUBER_LOSS) return output_loss(network, score, target, slope);
    const double error = score - target, delta = network->huber_delta / scale;
    const double clipped = fm_clip(error, -delta, delta), derivative = clipped / FM_MIN(delta, 1);
    *slope = (real)derivative;
    return (real)(derivative * (error - clipped / 2));
}

/* Fills the rows' weighted losses and the last layer's deltas. */
static void network_loss(const fm_network *network, const fm_batch *batch, size_t first,
                         size_t end) {
    assert(network->dtype == DTYPE && first <= end && end <= batch->n_rows);
    const fm_layer *layer = &network->layers[network->n_layers - 1];
    const size_t count = layer->fan_out;
    for (size_t i = first; i < end; i++) {
        const size_t row = (size_t)batch->rows[i];
        const real *scores = (const real *)layer->outputs + i * layer->stride;
        real *deltas = (real *)layer->deltas + i * layer->stride;
        const double weight = batch->weights ? batch->weights[row] : 1;
        const real factor = (real)(weight * batch->scale);
        double loss = 0;
        if (network->loss == FM_SOFTMAX_LOSS) {
            loss = softmax_loss(scores, count, batch->labels[row], factor, deltas);
        } else {
            for (size_t j = 0; j < count; j++) {
                const real target = ((const real *)batch->targets)[row * count + j];
                real slope;
                const real term =
                    batch->target_scales
                        ? scaled_loss(network, scores[j], target, batch->target_scales[j], &slope)
                        : output_loss(network, scores[j], target, &slope);
                if (batch->output_losses) batch->output_losses[i * count + j] = weight * term;
                loss += term;
                deltas[j] = factor * slope;
            }
        }
        batch->row_losses[i] = weight * loss;
    }
}

/* Writes the rows' predictions to out (batch, n_outputs), using up the raw scores. */
static void network_output(const fm_network *network, size_t first, size_t end, void *out) {
    const fm_layer *layer = &network->layers[network->n_layers - 1];
    const size_t count = layer->fan_out;
    for (size_t i = first; i < end; i++) {
        real *scores = (real *)layer->outputs + i * layer->stride, *to = (real *)out + i * count;
        real largest, factor = 1;
        if (network->loss == FM_SOFTMAX_LOSS)
            factor = 1 / exponentiate(scores, count, scores, &largest);
        for (size_t at = 0; network->loss == FM_LOGISTIC_LOSS && at < count; at += LANES)
            store(scores + at, vec_logistic(load(scores + at)));
        for (size_t j = 0; network->loss == FM_POISSON_LOSS && j < count; j++)
            scores[j] = BY_DTYPE(expf, exp)(scores[j]);
        for (size_t j = 0; j < count; j++) to[j] = scores[j] * factor;
    }
}
