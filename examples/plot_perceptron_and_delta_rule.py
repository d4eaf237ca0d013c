"""On classes that overlap, the perceptron cycles for ever and the delta rule converges.

A second picture follows the perceptron over separable classes, mistake by mistake. Give a folder to
save the pictures there instead of showing them.
"""

import sys
from pathlib import Path

import matplotlib.pyplot as plt
from sklearn.datasets import make_blobs

from fastml import DeltaRuleClassifier, Perceptron, plot

X, y = make_blobs(120, centers=[[-1, -0.3], [1, 0.8]], cluster_std=[[1.2, 0.6]] * 2, random_state=2)
perceptron = Perceptron(max_iter=40, tol=None).fit(X, y)
delta_rule = DeltaRuleClassifier(
    learning_rate=0.003, batch_size=None, max_iter=40, tol=None, record_path=True
)
delta_rule.fit(X, y, coef_init=[-0.6, -0.8])

figure, axes = plt.subplots(1, 4, figsize=(14, 3.4), layout="constrained")
plot.learning_curve(perceptron, ax=axes[0]).set_title("The perceptron never settles")
plot.learning_curve(delta_rule, ax=axes[1]).set_title("The delta rule does")
plot.error_surface(delta_rule, X, y, ax=axes[2]).set_title("Its descent")
plot.decision_boundary(delta_rule, X, y, ax=axes[3]).set_title("Its boundary")

X, y = make_blobs(30, centers=[[-0.5, 1.5], [2, 2]], cluster_std=0.5, random_state=0)
perceptron = Perceptron(record_path="updates").fit(X, y)
panels = plot.boundary_updates(perceptron, X, y)

if sys.argv[1:]:
    panels[0].figure.savefig(Path(sys.argv[1], "perceptron_updates.png"), dpi=70)
    figure.savefig(Path(sys.argv[1], "perceptron_and_delta_rule.png"), dpi=80)
else:
    plt.show()
