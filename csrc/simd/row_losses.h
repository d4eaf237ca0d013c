/* The losses of one unit on one row, and the steps that they call for. A row's step waits for the
 * one before, so these are written for a short delay and with no branch that depends on the row. */

/* test > 0 ? 0 : value. */
FM_INLINE double unless_positive(double test, double value) {
    typedef int64_t pair_bits __attribute__((vector_size(16)));
    return ((pair)(~((pair){test, test} > 0) & (pair_bits)(pair){value, value}))[0];
}

/* 1 + 2^x, with x kept within 400 of 0. */
FM_INLINE double one_plus_exp2(double x) {
    if (__builtin_expect(fabs(x) > 400, 0)) x = copysign(400, x);
    /* As in exp2_in_place, but the terms are summed in pairs (Estrin's scheme). */
    const double rounder = 0x1.8p52 + 1023, rounded = x + rounder;
    const double r = x - (rounded - rounder), r2 = r * r, r4 = r2 * r2;
    const double low =
        (1 + 6.931471805599453e-01 * r) + r2 * (2.4022650695910097e-01 + 5.55041086648216e-02 * r);
    const double middle = (9.618129107606888e-03 + 1.3333558146416936e-03 * r) +
                          r2 * (1.540353044173605e-04 + 1.525273382983612e-05 * r);
    const double high = (1.321544258792169e-06 + 1.0178062445845774e-07 * r) +
                        r2 * (7.072585949269223e-09 + 4.4549605981865186e-10 * r);
    typedef uint64_t pair_bits __attribute__((vector_size(16)));
    const double power = ((pair)((pair_bits)(pair){rounded, rounded} << 52))[0];
    return 1 + power * ((low + r4 * middle) + (r4 * r4) * high);
}

typedef struct {
    double loss, step; /* only the step has the row's weight in it */
} lesson;

FM_INLINE lesson log_lesson(const fm_row_loss *loss, double target, double output, double rate,
                            double weight) {
    const double divisor = one_plus_exp2(target * LOG2_E * output);
    const double step = rate * weight * target / divisor;
    if (loss->is_unwatched) return (lesson){0, step};
    /* The loss is max(0, -margin) - log(1 - q), for the lesser probability q, and -log(1 - q) is
     * 2 atanh(q / (2 - q)). Six digits are enough to judge progress. */
    const double margin = target * output, odds = divisor - 1, lesser = FM_MIN(odds, 1);
    const double s = lesser / (2 * divisor - lesser), s2 = s * s;
    const double series = 2 + s2 * (2.0 / 3 + s2 * (2.0 / 5 + s2 * (2.0 / 7 + s2 * (2.0 / 9))));
    return (lesson){s * series - unless_positive(margin, margin), step};
}

/* `excess` has the error's sign. `max_rate` is the step that would change the output by 1. */
FM_INLINE lesson excess_lesson(const fm_row_loss *loss, double excess, double rate, double weight,
                               double max_rate) {
    const double size = fabs(excess), most = rate * loss->max_slope;
    if (loss->aggressive) return (lesson){size, weight * fm_clip(excess * max_rate, -most, most)};
    const double slope = FM_MIN(loss->curvature * size, loss->max_slope);
    return (lesson){
        slope * (size - slope * (0.5 / loss->curvature)),
        fm_clip(rate * weight * loss->curvature * excess, -weight * most, weight * most)};
}

FM_INLINE lesson lesson_of(const fm_row_loss *loss, double target, double output, double rate,
                           double weight, double max_rate) {
    const double error = target - output;
    if (loss->kind == FM_SQUARED_ERROR) {
        rate *= weight;
        /* A row of no weight may overflow. The test of max_rate is known as a plain loop is
         * compiled. */
        return (lesson){unless_positive(weight == 0, error * error),
                        (max_rate == INFINITY ? rate : FM_MIN(rate, max_rate)) * error};
    }
    if (loss->kind == FM_LOG_LOSS) return log_lesson(loss, target, output, rate, weight);
    /* The errors that cost nothing: for a shortfall, those beyond a target of -1 or 1. */
    static const double ends[3] = {DBL_MAX, 0, -DBL_MAX};
    double excess = error;
    if (loss->kind == FM_SHORTFALL)
        excess -= fm_clip(error, ends[1 + (target > 0)], ends[target > 0]);
    else if (loss->margin > 0) excess -= fm_clip(error, -loss->margin, loss->margin);
    return excess_lesson(loss, excess, rate, weight, max_rate);
}

/* paces[k] = (clock + k)^-power. A call to pow would cost more than a short row, so it serves a run
 * of rows, over which the binomial series of (1 + k / clock)^-power is exact after a few terms. */
static void fill_paces(double clock, double power, size_t count, double *paces) {
    enum { N_TERMS = 7 };
    if (power == 1) {
        for (int k = 0; k < (int)count; k++) paces[k] = 1 / (clock + k);
        return;
    }
    double terms[N_TERMS] = {1};
    for (int i = 1; i < N_TERMS; i++) terms[i] = terms[i - 1] * -(power + (i - 1)) / i;
    for (size_t first = 0; first < count;) {
        const double start = clock + (double)first, pace = pow(start, -power), unit = 1 / start;
        const int n = (int)FM_MIN((double)(count - first), 1 + start / (256 * (1 + fabs(power))));
        for (int k = 0; k < n; k++) {
            double sum = terms[N_TERMS - 1];
            UNROLL for (int i = N_TERMS - 2; i >= 0; i--) sum = sum * (k * unit) + terms[i];
            paces[first + (size_t)k] = pace * sum;
        }
        first += (size_t)n;
    }
}
