/* The hidden layers' activations, each with its slope. */

#define EACH_ACTIVATION(DO)                                                                        \
    DO(FM_LINEAR) DO(FM_RELU) DO(FM_LEAKY_RELU) DO(FM_LOGISTIC) DO(FM_TANH_UNITS) DO(FM_GELU)

typedef struct {
    vec value, slope;
} activated;

FM_INLINE activated activate(const fm_activation activation, vec z) {
    switch (activation) {
    case FM_RELU: return (activated){vec_max(splat(0), z), keep_where(z > 0, splat(1))};
    case FM_LEAKY_RELU: {
        vec slope = choose(z > 0, splat(1), splat((real)0.01));
        return (activated){z * slope, slope};
    }
    case FM_LOGISTIC: {
        vec value = vec_logistic(z);
        return (activated){value, value * (1 - value)};
    }
    case FM_TANH_UNITS: {
        vec value = vec_tanh(z);
        return (activated){value, 1 - value * value};
    }
    case FM_GELU: {
        /* z (1 + tanh(u)) / 2 = z logistic(2 u), with u = sqrt(2 / pi) (z + 0.044715 z^3). */
        const real linear = (real)1.5957691216057308, cubic = (real)(1.5957691216057308 * 0.044715);
        vec gate = vec_logistic(z * (linear + cubic * z * z));
        return (activated){z * gate, gate + gate * (1 - gate) * z * (linear + 3 * cubic * z * z)};
    }
    default: return (activated){z, splat(1)};
    }
}

/* True with probability 1 - rate. A hash of the unit's place makes the draw independent of which
 * thread asks, and of the vector's width. */
FM_INLINE mask survivors(uint32_t seed, size_t first_unit, double rate) {
    typedef uint32_t words __attribute__((vector_size(LANES * sizeof(uint32_t))));
    words hash = __builtin_convertvector(lane_numbers(), words) + (uint32_t)first_unit;
    hash = hash * 0x9e3779b9u + seed;
    hash = (hash ^ hash >> 16) * 0x85ebca6bu;
    hash = (hash ^ hash >> 13) * 0xc2b2ae35u;
    return __builtin_convertvector(hash >= (uint32_t)(rate * 0x1p32), mask);
}
