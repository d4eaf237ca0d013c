"""Compares the four learners on the UCI credit-approval data, then saves and reloads the best.

python examples/credit_approval.py crx.data [model.joblib]
"""

import argparse
import sys
import unicodedata
from functools import partial
from operator import methodcaller

import joblib
import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.inspection import permutation_importance
from sklearn.model_selection import StratifiedKFold, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler

from fastml import SVC, DeltaRuleClassifier, MLPClassifier, Perceptron

FEATURES = [f"A{number}" for number in range(1, 16)]
NUMERIC = ["A2", "A3", "A8", "A11", "A14", "A15"]
N_FOLDS = 10


def read_applications(path: str) -> tuple[pd.DataFrame, pd.Series]:
    """The features, and 1 for each approved row. A ValueError says what is wrong with the file."""
    table = pd.read_csv(path, header=None, dtype=str, skipinitialspace=True)
    table = table.fillna("").map(str.strip)
    # Spreadsheets save the empty rows and columns around a table too.
    is_filled = table != ""
    table = table.loc[is_filled.any(axis=1), is_filled.any() | (table.columns < 16)]
    if table.shape[1] != 16:
        raise ValueError(f"expected 16 comma-separated fields a row, found {table.shape[1]}")
    table.columns = [*FEATURES, "decision"]

    numbers = table[NUMERIC].apply(pd.to_numeric, errors="coerce").astype(float)
    is_valid = np.isfinite(numbers) | table[NUMERIC].isin(["?", ""])
    is_valid["decision"] = table["decision"].isin(["+", "-"])
    if not is_valid.all(axis=None):
        row, column = is_valid.stack().idxmin()
        expected = "a number or ?" if column in NUMERIC else "+ or -"
        raise ValueError(f"row {row + 1}: {column} is {table.at[row, column]!r}, not {expected}")

    y = (table["decision"] == "+").astype(int)
    if min(y.sum(), len(y) - y.sum()) < N_FOLDS:
        raise ValueError(
            f"needs {N_FOLDS} rows of + and of -, has {y.sum()} and {len(y) - y.sum()}"
        )
    return table[FEATURES].assign(**numbers), y


parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("data", help="the comma-separated file: 15 features, then + or -")
parser.add_argument(
    "model", nargs="?", default="credit_approval.joblib", help="where to save the best"
)
arguments = parser.parse_args()

try:
    X, y = read_applications(arguments.data)
except (OSError, ValueError) as error:
    sys.exit(f"Cannot read {arguments.data}: {str(error).strip()}")

# The model itself tidies the categories, so that it does so for later rows too. It holds only
# library functions, and so loads without this script.
tidying = [
    FunctionTransformer(np.asarray, kw_args={"dtype": str}),
    FunctionTransformer(np.vectorize(partial(unicodedata.normalize, "NFKC"))),
    FunctionTransformer(np.strings.strip, kw_args={"chars": " \t\r\n."}),
    FunctionTransformer(np.strings.lower),
    FunctionTransformer(pd.DataFrame),
    FunctionTransformer(methodcaller("replace", ["", "nan", "none", "<na>"], "?")),
]
encoder = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
imputer = SimpleImputer(strategy="median", keep_empty_features=True)
prepare = make_column_transformer(
    (make_pipeline(imputer, StandardScaler()), NUMERIC),
    remainder=make_pipeline(*tidying, encoder),
)
learners = {
    "perceptron": Perceptron(average=True),
    "delta rule": DeltaRuleClassifier(),
    "multilayer perceptron": MLPClassifier(early_stopping=True, random_state=0),
    "support vector machine": SVC(),
}
folds = StratifiedKFold(N_FOLDS, shuffle=True, random_state=0)
results = {
    name: cross_validate(
        make_pipeline(prepare, learner), X, y, cv=folds, return_estimator=True, return_indices=True
    )
    for name, learner in learners.items()
}
print("Accuracy over ten shuffled folds (approved is class 1)")
for name, result in results.items():
    print(f"  {name:24}{result['test_score'].mean():.1%} +/- {result['test_score'].std():.1%}")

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

# A fold may well lack a rare category, but one that the whole file lacks deserves a warning.
encoder.set_params(handle_unknown="warn")
model = make_pipeline(prepare, learners[best]).fit(X, y)
try:
    joblib.dump(model, arguments.model)
except OSError as error:
    sys.exit(f"Cannot save the model: {error}")
agreement = (joblib.load(arguments.model).predict(X) == model.predict(X)).mean()
print(f"\nSaved to {arguments.model}; reloaded, it agrees on {agreement:.0%} of the rows")
