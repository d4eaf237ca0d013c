"""A larger gamma makes the Gaussian kernel's boundary follow the rows more closely.

Give a folder to save the picture there instead of showing it.
"""

import sys
from pathlib import Path

import matplotlib.pyplot as plt
from sklearn.datasets import make_moons

from fastml import SVC, SVCCV, plot

X, y = make_moons(150, noise=0.25, random_state=0)
gammas = [0.1, 2, 40]

figure, axes = plt.subplots(1, 4, figsize=(14, 3.7), layout="constrained")
for ax, gamma in zip(axes, gammas):
    plot.decision_boundary(SVC(C=10, gamma=gamma).fit(X, y), X, y, ax=ax).set_title(
        f"gamma = {gamma}"
    )
    ax.get_legend().remove()
figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=5)
plot.search_grid(SVCCV(gammas=gammas, standardize=False).fit(X, y), ax=axes[3]).set_title(
    "Cross-validated accuracy"
)

if sys.argv[1:]:
    figure.savefig(Path(sys.argv[1], "gamma.png"), dpi=80, bbox_inches="tight")
else:
    plt.show()
