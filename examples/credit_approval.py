"""Compares the four learners on the UCI credit-approval data, then saves and reloads the best.

python examples/credit_approval.py crx.data [model.joblib]
"""

import argparse

import joblib
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.inspection import permutation_importance
from sklearn.model_selection import StratifiedKFold, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from fastml import SVC, DeltaRuleClassifier, MLPClassifier, Perceptron

FEATURES = [f"A{number}" for number in range(1, 16)]
NUMERIC = ["A2", "A3", "A8", "A11", "A14", "A15"]

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("data", help="the comma-separated file: 15 features, then + or -")
parser.add_argument(
    "model", nargs="?", default="credit_approval.joblib", help="where to save the best"
)
arguments = parser.parse_args()

table = pd.read_csv(
    arguments.data,
    names=[*FEATURES, "decision"],
    na_values="?",
    dtype=dict.fromkeys(NUMERIC, float),
)
if not table["decision"].isin(["+", "-"]).all():
    parser.error("every row must have 16 comma-separated fields and end with + or -")
X, y = table[FEATURES], (table["decision"] == "+").astype(int)

prepare = make_column_transformer(
    (make_pipeline(SimpleImputer(strategy="median"), StandardScaler()), NUMERIC),
    remainder=OneHotEncoder(handle_unknown="ignore", sparse_output=False),
)
learners = {
    "perceptron": Perceptron(average=True),
    "delta rule": DeltaRuleClassifier(),
    "multilayer perceptron": MLPClassifier(early_stopping=True, random_state=0),
    "support vector machine": SVC(),
}
folds = StratifiedKFold(10, shuffle=True, random_state=0)
results = {
    name: cross_validate(
        make_pipeline(prepare, learner), X, y, cv=folds, return_estimator=True, return_indices=True
    )
    for name, learner in learners.items()
}
print("Accuracy over ten shuffled folds (approved is class 1)")
for name, result in results.items():
    print(f"  {name:24}{result['test_score'].mean():.1%} ± {result['test_score'].std():.1%}")

best = max(results, key=lambda name: results[name]["test_score"].mean())
losses = [
    permutation_importance(
        model, X.iloc[rows], y.iloc[rows], n_repeats=3, random_state=0
    ).importances_mean
    for model, rows in zip(results[best]["estimator"], results[best]["indices"]["test"])
]
print(f"\nHeld-out accuracy that the {best} loses when a feature is shuffled")
for feature, loss in pd.DataFrame(losses, columns=FEATURES).mean().nlargest(5).items():
    print(f"  {feature:6}{loss:.1%}")

model = make_pipeline(prepare, learners[best]).fit(X, y)
joblib.dump(model, arguments.model)
agreement = (joblib.load(arguments.model).predict(X) == model.predict(X)).mean()
print(f"\nSaved to {arguments.model}; reloaded, it agrees on {agreement:.0%} of the rows")
