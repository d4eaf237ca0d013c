"""No line separates XOR, but one hidden layer does.

Give a folder to save the picture there instead of showing it.
"""

import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

from fastml import MLPClassifier, Perceptron, plot

X = np.random.default_rng(0).uniform(-1, 1, (300, 2))
y = (X[:, 0] > 0) ^ (X[:, 1] > 0)
mlp = MLPClassifier((16,), learning_rate_init=0.03, max_iter=2000, random_state=0).fit(X, y)

figure, axes = plt.subplots(1, 3, figsize=(10.5, 3.4), layout="constrained")
plot.decision_boundary(Perceptron(pocket=True).fit(X, y), X, y, ax=axes[0]).set_title("Perceptron")
plot.decision_boundary(mlp, X, y, ax=axes[1]).set_title("16 hidden units")
plot.learning_curve(mlp, ax=axes[2]).set_title("Their training")

if sys.argv[1:]:
    figure.savefig(Path(sys.argv[1], "xor.png"), dpi=80)
else:
    plt.show()
