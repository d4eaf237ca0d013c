"""The PyTorch peer: fused Adam, in float32 or with products in bfloat16, eager or compiled."""

from typing import Any

import numpy as np
import torch
from torch.nn import functional

from bench.race.mlp_peer import ALPHA, LEARNING_RATE, PeerNetwork, forward
from bench.race.rows import Row


class TorchNetwork(PeerNetwork):
    def __init__(self, row: Row, is_compiled: bool) -> None:
        super().__init__(row)
        self.in_bfloat16 = row.params.get("precision") == "bfloat16"
        self.batch_loss = torch.compile(self._loss, dynamic=False) if is_compiled else self._loss

    def _loss(self, layers: Any, inputs: torch.Tensor, wanted: torch.Tensor) -> torch.Tensor:
        with torch.autocast("cpu", torch.bfloat16, enabled=self.in_bfloat16):
            outputs = forward(layers, inputs, torch.relu).float()
        if self.is_regressor:
            return functional.mse_loss(outputs[:, 0], wanted) / 2
        return functional.cross_entropy(outputs, wanted)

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
                adam.zero_grad()
                self.batch_loss(layers, inputs[rows], wanted[rows]).backward()
                adam.step()
