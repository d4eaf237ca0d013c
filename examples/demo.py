"""Trains the four learners on scikit-learn's digits, beside scikit-learn's own."""

import time

from sklearn import linear_model, neural_network, svm
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import fastml

X, y = load_digits(return_X_y=True)
X, X_test, y, y_test = train_test_split(X / 16, y, random_state=0)
mlp = {"max_iter": 500, "random_state": 0}
pairs = {
    "perceptron": (fastml.Perceptron(), linear_model.Perceptron()),
    "delta rule": (
        fastml.DeltaRuleClassifier(),
        linear_model.SGDClassifier(
            "squared_error", learning_rate="adaptive", eta0=0.01, random_state=0
        ),
    ),
    "multilayer perceptron": (fastml.MLPClassifier(**mlp), neural_network.MLPClassifier(**mlp)),
    "support vector machine": (fastml.SVC(), svm.SVC()),
}

print(f"{'':24}{'fastml':>22}{'scikit-learn':>22}")
for name, models in pairs.items():
    line = f"{name:24}"
    for model in models:
        start = time.perf_counter()
        model.fit(X, y)
        milliseconds = 1000 * (time.perf_counter() - start)
        line += f"{model.score(X_test, y_test):10.1%} in {milliseconds:5.0f} ms"
    print(line)
