"""Classifies documents: first from a stream, then with a tuned model that gives probabilities.

python examples/text_classification.py [folder]
"""

import argparse
import sys

import numpy as np
from sklearn.datasets import fetch_20newsgroups, load_files
from sklearn.feature_extraction.text import HashingVectorizer, TfidfVectorizer
from sklearn.metrics import log_loss
from sklearn.model_selection import train_test_split
from sklearn.utils import gen_batches

from fastml import LinearSVCCV, SGDClassifier

BATCH_SIZE, N_WORDS, MIN_DOCUMENTS = 100, 6, 5


def read_documents(folder: str | None) -> tuple[list[str], np.ndarray]:
    """The texts, and the name of each one's class."""
    if folder is None:
        found = fetch_20newsgroups(remove=("headers", "footers", "quotes"))
    else:
        found = load_files(folder, encoding="utf-8", decode_error="replace")
    counts = np.bincount(found.target.astype(int))
    if np.count_nonzero(counts) < 2 or counts[counts > 0].min() < MIN_DOCUMENTS:
        raise ValueError(f"needs two or more subfolders, each of {MIN_DOCUMENTS} or more files")
    return found.data, np.array(found.target_names)[found.target]


parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument(
    "folder",
    nargs="?",
    help="with a subfolder of text files for each class (default: download 20 Newsgroups)",
)
arguments = parser.parse_args()

try:
    texts, labels = read_documents(arguments.folder)
except (OSError, ValueError) as error:
    sys.exit(f"Cannot read {arguments.folder or '20 Newsgroups (name a folder instead)'}: {error}")
train, test, y_train, y_test = train_test_split(texts, labels, stratify=labels, random_state=0)

# Hashing needs no vocabulary, so a batch can be learnt as soon as it arrives, and then dropped.
hasher, classes = HashingVectorizer(stop_words="english"), np.unique(labels)
online = SGDClassifier(random_state=0)
for batch in gen_batches(len(train), BATCH_SIZE):
    online.partial_fit(hasher.transform(train[batch]), y_train[batch], classes=classes)
print(f"One pass over the stream: accuracy {online.score(hasher.transform(test), y_test):.1%}")

# As a preprocessor, the vocabulary and its weights are learnt afresh in each fold.
vectoriser = TfidfVectorizer(stop_words="english", sublinear_tf=True)
search = LinearSVCCV(preprocessor=vectoriser, probability=True).fit(train, y_train)
probabilities = search.predict_proba(test)
print(
    f"Tuned, with C={search.best_params_['C']:g}: accuracy {search.score(test, y_test):.1%}, "
    f"log loss {log_loss(y_test, probabilities, labels=classes):.3f}"
)

print("\nEach class's strongest words")
words = search.best_estimator_["preprocessor"].get_feature_names_out()
# Two classes share one row of weights, which is positive for the second.
weights = search.coef_ if len(classes) > 2 else np.vstack([-search.coef_, search.coef_])
for name, row in zip(classes, weights):
    print(f"  {name}: {', '.join(words[np.argsort(-row)[:N_WORDS]])}")
