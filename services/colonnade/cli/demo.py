"""`colonnade demo`."""

import argparse

from colonnade.demo import make_customers, run_trials, write_files
from colonnade.report import text

_STORY = """\
A made-up bank and telco have {shared:,} customers in common. The bank can tell savers from
borrowers, and the telco talkers from streamers; the four real segments are the pairs of these.
Each tries k-means and kNN alone, the telco with borrowed labels. Then three nodes do it together,
over mutual TLS, and neither holder sees the other's columns.
"""
_NEXT = """\
Try it on files:
  colonnade demo --write .
  colonnade kmeans bank.csv telco.csv -k 2..8 --label churned --report segments.html > out.csv"""


def demo(args: argparse.Namespace) -> None:
    if args.write:
        print("Wrote", ", ".join(map(str, write_files(args.write.expanduser()))))
        return
    known, new = make_customers()
    print(_STORY.format(shared=len(known.truth)), flush=True)
    trials = run_trials(known, new)
    rows = [["", "segments found (k-means)", "churn foreseen (kNN)"]] + [
        [name, f"{trial.segments_right:.0%}", f"{trial.churn_right:.0%}"]
        for name, trial in trials.items()
    ]
    print(text.table(rows), end="\n\n")
    for task, summary in trials["together"].summaries.items():
        lines = text.disclosures(summary, f"What each party learned from {task}:")
        print("\n".join(lines), end="\n\n")
    print(_NEXT)
