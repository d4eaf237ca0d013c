"""The soft margin narrows towards the hard one as C grows.

Give a folder to save the picture there instead of showing it.
"""

import sys
from pathlib import Path

import matplotlib.pyplot as plt
from sklearn.datasets import make_blobs

from fastml import SVC, HardMarginSVC, plot

X, y = make_blobs(60, centers=[[-2, -1], [2, 1]], cluster_std=0.85, random_state=3)
models = {f"C = {C}": SVC(kernel="linear", C=C) for C in (0.01, 0.1, 1)} | {"Hard": HardMarginSVC()}

figure, axes = plt.subplots(1, 4, figsize=(14, 3.7), layout="constrained")
for ax, (name, model) in zip(axes, models.items()):
    plot.decision_boundary(model.fit(X, y), X, y, ax=ax).set_title(
        f"{name}: margin {model.margin_[0]:.2f}"
    )
    ax.get_legend().remove()
figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=5)

if sys.argv[1:]:
    figure.savefig(Path(sys.argv[1], "margins.png"), dpi=80)
else:
    plt.show()
