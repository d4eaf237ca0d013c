/* A second copy of a small network, so that each of two cores keeps its weights to itself. */
#include <string.h>

#include "../simd/simd.h"
#include "trainer.h"

void fm_twin_allocate(fm_trainer *t) {
    fm_twin *twin = &t->twin;
    const size_t size = fm_size_of(t->network.dtype), n_layers = t->network.n_layers;
    if (twin->network.layers) return;
    twin->network = t->network;
    twin->network.layers = FM_NEW(&t->arena, fm_layer, n_layers);
    for (size_t i = 0; i < 4; i++) twin->vectors[i] = fm_zeros(&t->arena, t->n_packed, size);
    for (size_t i = 0; i < 2; i++)
        twin->other_gradients[i] = fm_zeros(&t->arena, t->n_packed, size);
    twin->network.parameters = twin->vectors[FM_PARAMETERS];
    for (size_t i = 0; i < n_layers && !t->arena.failed; i++) {
        twin->network.layers[i] = t->network.layers[i];
        fm_allocate_buffers(t, twin->network.layers, i, true);
    }
}

void fm_twin_catch_up(fm_trainer *t) {
    const size_t size = fm_size_of(t->network.dtype);
    for (size_t i = 0; i < 4; i++)
        if (t->vectors[i]) memcpy(t->twin.vectors[i], t->vectors[i], t->n_packed * size);
    const fm_network *twin = &t->twin.network;
    for (size_t i = 0; i < twin->n_layers; i++)
        fm_simd_for(twin->dtype)->network_refresh(&twin->layers[i], twin->parameters);
}
