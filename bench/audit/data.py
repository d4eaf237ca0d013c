"""Draws tables as users bring them. Each function also returns words that say what it drew."""

from collections.abc import Callable
from typing import Any

import numpy as np

Rng = np.random.Generator
MAX_ROWS = 20_000


def pick(rng: Rng, chances: dict[Any, float]) -> Any:
    shares = np.array(list(chances.values()))
    return list(chances)[rng.choice(len(shares), p=shares / shares.sum())]


def log_uniform(rng: Rng, low: float, high: float) -> float:
    return float(f"{np.exp(rng.uniform(np.log(low), np.log(high))):.3g}")


def draw_shape(rng: Rng, max_rows: int = MAX_ROWS) -> tuple[int, int]:
    """Mostly small, since a small problem shows most faults at a fraction of the cost."""
    place = rng.beta(3, 4) if rng.random() > 0.005 else rng.uniform(0.75, 1)
    n_rows = min(round(2 * (MAX_ROWS / 2) ** place), max_rows)
    most_columns = pick(rng, {12: 0.7, 70: 0.25, 400: 0.05})
    return n_rows, round(log_uniform(rng, 1, min(most_columns, 400_000 / n_rows)))


def _with_missing_code(rng: Rng, x: np.ndarray, _: np.ndarray) -> np.ndarray:
    return np.where(rng.random(len(x)) < 0.05, rng.choice([-999, 9999, 999_999]), x)


#: From the generator, a normal column and an earlier column of the table.
COLUMNS: dict[str, Callable[[Rng, np.ndarray, np.ndarray], np.ndarray]] = {
    "raw": lambda rng, x, _: (x + rng.uniform(0, 5)) * log_uniform(rng, 1e-3, 1e5),
    "offset": lambda rng, x, _: x + log_uniform(rng, 10, 1e6),
    "skewed": lambda rng, x, _: np.exp(rng.uniform(1, 3) * x),
    "binary": lambda rng, x, _: 1.0 * (x > rng.uniform(0, 2)),
    "count": lambda rng, x, _: np.floor(np.exp(x - 1)),
    "constant": lambda rng, x, _: np.full(len(x), rng.choice([0, 1, 0.3, 2024])),
    "duplicate": lambda rng, _, other: other,
    "collinear": lambda rng, x, other: other + x * other.std() * log_uniform(rng, 1e-6, 1e-2),
    "missing": _with_missing_code,
}


def draw_columns(rng: Rng, n_rows: int, n_columns: int) -> tuple[np.ndarray, np.ndarray, list[str]]:
    """X, and a signal of unit spread that depends on it."""
    latent = rng.normal(size=(n_rows, n_columns))
    signal = latent @ (rng.normal(size=n_columns) / np.arange(1, n_columns + 1) ** rng.random())
    if rng.random() < 0.3:
        signal += np.sin(2 * latent[:, 0]) * signal.std()
    kinds = rng.choice(list(COLUMNS), pick(rng, {0: 0.15, 1: 0.35, 2: 0.3, 4: 0.2}), False).tolist()
    X, share = latent.copy(), rng.choice([0.3, 1])
    for j in range(n_columns if kinds else 0):
        if rng.random() < share:
            X[:, j] = COLUMNS[rng.choice(kinds)](rng, latent[:, j], X[:, rng.integers(max(j, 1))])
    if rng.random() < 0.1:
        X *= np.abs(latent) > rng.uniform(0.5, 2)
        kinds.append("mostly zero")
    if rng.random() < 0.3:
        spreads = X.std(0)
        X = (X - X.mean(0)) / np.where(spreads > 1e-12 * np.abs(X).max(0), spreads, 1)
        kinds.append("standardised")
    if rng.random() < 0.05:
        X = X[rng.integers(max(n_rows // 3, 1), size=n_rows) % n_rows]
        kinds.append("repeated rows")
    return X, (signal - signal.mean()) / signal.std(), kinds


def _with_noise(rng: Rng, signal: np.ndarray) -> tuple[np.ndarray, str]:
    noise = pick(rng, {0: 0.15, 0.1: 0.25, 0.7: 0.4, 100: 0.2})
    noisy = signal + noise * rng.normal(size=len(signal))
    return noisy / np.hypot(1, noise), "no signal" if noise == 100 else f"noise {noise}"


def draw_labels(rng: Rng, signal: np.ndarray) -> tuple[np.ndarray, list[str]]:
    noisy, word = _with_noise(rng, signal)
    n_rows = len(signal)
    n_classes = min(pick(rng, {2: 0.8, 3: 0.12, 6: 0.08}), n_rows)
    rarest = pick(rng, {0.5: 0.4, 0.2: 0.2, 0.05: 0.15, 0.01: 0.15, 0.001: 0.1})
    sizes = np.geomspace(1 - rarest, rarest, n_classes)
    counts = 1 + np.floor(sizes / sizes.sum() * (n_rows - n_classes))
    labels = np.searchsorted(counts[:0:-1].cumsum(), noisy.argsort().argsort(), "right")
    return rng.permutation(n_classes)[labels], [word, f"{n_classes} classes", f"rarest {rarest}"]


TARGETS: dict[str, Callable[[Rng, np.ndarray], np.ndarray]] = {
    "plain": lambda rng, y: y,
    "zero-inflated": lambda rng, y: np.maximum(y - rng.uniform(0, 2), 0) * log_uniform(rng, 1, 1e3),
    "count": lambda rng, y: 1.0 * rng.poisson(np.exp(y.clip(max=4))),
    "huge": lambda rng, y: (y + rng.uniform(0, 4)) * log_uniform(rng, 1e3, 1e9),
    "tiny": lambda rng, y: y * log_uniform(rng, 1e-9, 1e-2),
    "offset": lambda rng, y: y + log_uniform(rng, 10, 1e6),
    "skewed": lambda rng, y: np.exp(2 * y),
}


def draw_targets(rng: Rng, signal: np.ndarray) -> tuple[np.ndarray, list[str]]:
    noisy, word = _with_noise(rng, signal)
    kind = pick(rng, dict.fromkeys(TARGETS, 1) | {"plain": 3})
    return TARGETS[kind](rng, noisy), [word, f"{kind} targets"]


def draw_weights(rng: Rng, y: np.ndarray) -> tuple[np.ndarray | None, list[str]]:
    kind = pick(rng, {"no": 0.75, "integer": 0.1, "spread": 0.08, "normalised": 0.07})
    if kind == "no":
        return None, []
    if kind == "integer":
        weights = 1.0 * rng.integers(4, size=len(y))
        weights[np.unique(y, return_index=True)[1][:6]] = 1  # no class is lost
    else:
        weights = np.exp(rng.normal(size=len(y)) * (2 if kind == "spread" else 0.3))
    return weights / weights.sum() if kind == "normalised" else weights, [f"{kind} weights"]
