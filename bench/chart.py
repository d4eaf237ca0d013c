"""Draws the README's chart from the tables in docs/benchmarks.md."""

import re
from pathlib import Path

import matplotlib.pyplot as plt

FAMILIES = {
    "search": "C and gamma search",
    "online": "Perceptron, delta rule",
    "mlp": "Multilayer perceptron",
    "linear": "Linear and hard-margin SVM",
    "kernel": "Kernel SVM",
}

text = Path("docs/benchmarks.md").read_text()
figure, ax = plt.subplots(figsize=(7, 2.6), layout="constrained")
for height, family in enumerate(FAMILIES):
    table = text.split(f"### {family}\n")[1].split("\n#")[0]
    ratios = [
        float(ratio) for ratio in re.findall(r"^(?:\|[^|\n]*){3}\| ([\d.]+)x", table, re.MULTILINE)
    ]
    ax.scatter(ratios, [height] * len(ratios), color="tab:blue", alpha=0.6)
ax.axvline(1, color="black", linewidth=0.8)
ax.set(
    xscale="log",
    xlabel="times faster to fit than the fastest peer (one dot for each benchmark)",
    ylim=(-0.5, len(FAMILIES) - 0.5),
)
ax.set_xticks(ticks := [1, 2, 5, 10, 20, 50, 100, 200], [f"{tick}x" for tick in ticks])
ax.set_yticks(range(len(FAMILIES)), FAMILIES.values())
ax.grid(axis="x", alpha=0.3)
figure.savefig("docs/pictures/speed.png", dpi=110)
