"""Noisy kNN beside scikit-learn's exact kNN at k = 15, on a held-out fifth, over five seeds."""

from collections.abc import Iterator

import numpy as np
from sklearn import metrics
from sklearn.neighbors import KNeighborsClassifier

from benchmarks.harness import LABEL, federation, table_heading, table_row
from benchmarks.labelled_tables import encoded, tables
from colonnade.v1.jobs_pb2 import PRIVACY_NOISY, ClassifyTask, JobSpec
from colonnade_core.errors import InputError
from colonnade_core.linalg.arrays import Floats, Ints

K, SEEDS = 15, range(5)
HEADING = table_heading(
    "Exact, then noisy", "Accuracy", "Balanced accuracy", "AUC", "Worst error of a reported score"
)


def _scores(truth: Ints, classes: Ints, chances: Floats) -> list[float]:
    chances = chances[:, 1] if chances.shape[1] == 2 else chances
    return [
        metrics.accuracy_score(truth, classes),
        metrics.balanced_accuracy_score(truth, classes),
        metrics.roc_auc_score(truth, chances, multi_class="ovr"),
    ]


def run() -> Iterator[str]:
    task = ClassifyTask(k=[K], holdout=0.2, probabilities=True)
    with federation() as bench:
        for name, frame, labels in tables():
            data, exact, noisy, reported = bench.add(frame, labels).refs, [], [], []
            spec = JobSpec(data=data, label=LABEL, classify=task, privacy=PRIVACY_NOISY)
            scaled = encoded(frame)
            try:
                for spec.seed in SEEDS:
                    done = bench.connection.run(spec)
                    held = done.rows["id"].cast(int).to_numpy()
                    chances = done.rows.drop("id", "prediction").to_numpy()
                    classes = done.rows["prediction"].cast(int).to_numpy()
                    noisy.append(_scores(labels[held], classes, chances))
                    told = done.summary.classify.validation
                    reported.append([told.accuracy, told.errors[0].score, told.auc])
                    pooled = KNeighborsClassifier(K, algorithm="brute")
                    pooled.fit(np.delete(scaled, held, axis=0), np.delete(labels, held))
                    chances = pooled.predict_proba(scaled[held])
                    exact.append(_scores(labels[held], chances.argmax(axis=1), chances))
            except InputError:
                yield table_row(name, "refused as too small", "", "", "")
                continue
            pairs = zip(np.mean(exact, axis=0), np.mean(noisy, axis=0), strict=True)
            error = np.abs(np.subtract(reported, noisy)).max()
            yield table_row(name, *(f"{a:.3f}, {b:.3f}" for a, b in pairs), f"{error:.3f}")
