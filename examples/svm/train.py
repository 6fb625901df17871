"""Train an RBF SVM on scikit-learn's wines; write `wine.ovo` and the held-out `wines.csv`."""

import csv
from pathlib import Path

import numpy as np
from sklearn.datasets import load_wine
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import minmax_scale
from sklearn.svm import SVC

import caisar

HERE = Path(__file__).parent


def main() -> None:
    wines = load_wine()
    features = np.round(minmax_scale(wines.data), 4)
    train, test, train_labels, test_labels = train_test_split(
        features, wines.target, test_size=30, random_state=0
    )
    svm = SVC(C=10, gamma=1).fit(train, train_labels)
    print(f"test accuracy: {svm.score(test, test_labels):.3f}")
    caisar.save_sklearn(svm, HERE / "wine.ovo")
    with open(HERE / "wines.csv", "w", newline="") as file:
        file.write(f"# {len(test)} {test.shape[1]}\n")
        rows = ([label, *row] for label, row in zip(test_labels, test.tolist(), strict=True))
        csv.writer(file, lineterminator="\n").writerows(rows)


if __name__ == "__main__":
    main()
