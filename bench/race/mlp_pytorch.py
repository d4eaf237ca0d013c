"""The PyTorch peer: eager mode with fused Adam."""

import numpy as np
import torch
from torch.nn import functional

from bench.race.mlp_peer import ALPHA, LEARNING_RATE, PeerNetwork, forward


class TorchNetwork(PeerNetwork):
    def train(self, X: np.ndarray, targets: np.ndarray, rng: np.random.Generator) -> None:
        inputs, wanted = torch.from_numpy(X), torch.from_numpy(targets)
        # The tensors share memory with self.layers, which therefore learn in place.
        layers = [[torch.from_numpy(a).requires_grad_() for a in layer] for layer in self.layers]
        adam = torch.optim.Adam(
            [tensor for layer in layers for tensor in layer],
            lr=LEARNING_RATE,
            weight_decay=ALPHA / self.batch_size,
            fused=True,
        )
        for _ in range(self.n_iter_):
            for rows in torch.from_numpy(rng.permutation(len(X))).split(self.batch_size):
                outputs = forward(layers, inputs[rows], torch.relu)
                if self.is_regressor:
                    loss = functional.mse_loss(outputs[:, 0], wanted[rows]) / 2
                else:
                    loss = functional.cross_entropy(outputs, wanted[rows])
                adam.zero_grad()
                loss.backward()
                adam.step()
