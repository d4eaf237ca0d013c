/* The hidden layers' activations. A new one needs a name in the list and a definition that turns
 * the unit's value, which comes in as its input, into its output and slope. */

#define EACH_ACTIVATION(DO, ...)                                                                   \
    DO(identity, __VA_ARGS__)                                                                      \
    DO(relu, __VA_ARGS__) DO(leaky_relu, __VA_ARGS__) DO(logistic, __VA_ARGS__)                    \
        DO(tanh, __VA_ARGS__) DO(gelu, __VA_ARGS__)

typedef struct {
    vec value, slope;
} activated;

FM_INLINE void activate_identity(activated *unit) { unit->slope = splat(1); }

FM_INLINE void activate_relu(activated *unit) {
    *unit = (activated){vec_max(splat(0), unit->value), keep_where(unit->value > 0, splat(1))};
}

FM_INLINE void activate_leaky_relu(activated *unit) {
    unit->slope = choose(unit->value > 0, splat(1), splat((real)0.01));
    unit->value *= unit->slope;
}

FM_INLINE void activate_logistic(activated *unit) {
    unit->value = vec_logistic(unit->value);
    unit->slope = unit->value * (1 - unit->value);
}

FM_INLINE void activate_tanh(activated *unit) {
    unit->value = vec_tanh(unit->value);
    unit->slope = 1 - unit->value * unit->value;
}

/* z (1 + tanh(u)) / 2 = z logistic(2 u), with u = sqrt(2 / pi) (z + 0.044715 z^3). */
FM_INLINE void activate_gelu(activated *unit) {
    const real linear = (real)1.5957691216057308, cubic = (real)(1.5957691216057308 * 0.044715);
    const vec z = unit->value, gate = vec_logistic(z * (linear + cubic * z * z));
    *unit = (activated){z * gate, gate + gate * (1 - gate) * z * (linear + 3 * cubic * z * z)};
}

typedef enum { EACH_ACTIVATION(NUMBER_OF, ACTIVATION_) } fm_activation;
static const char *const activation_names[] = {EACH_ACTIVATION(NAME_OF, ) NULL};

FM_INLINE activated activate(const fm_activation activation, vec z) {
    activated unit = {.value = z};
    switch (activation) { EACH_ACTIVATION(CALL_NAMED, ACTIVATION_, activate_, &unit) }
    return unit;
}
