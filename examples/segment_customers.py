"""Segment a bank's and a telco's customers, explain the segments, and score next month's.

Run it in a folder with the demo's files:

    colonnade demo --write .
    python segment_customers.py
"""

import polars as pl

from colonnade import KMeans, KNeighborsClassifier, local_federation

bank = pl.read_csv("bank.csv")

# Between organisations this is `connect("bank.example:7400")`, and the joins below name data sets.
with local_federation(bank=bank, telco="telco.csv") as federation:
    customers = federation.join("bank", "telco")
    next_month = federation.add(bank="bank_new.csv", telco="telco_new.csv")

    # 1. Segment. KMeans(range(2, 9)) would choose the number too. Naming `churned` as the label
    # keeps it out of the features.
    segments = KMeans(4, random_state=0, partner_profiles=True)
    segments.fit(customers, "churned")
    print(f"{len(segments.labels_)} shared customers fall into {segments.n_clusters_} segments")
    print(segments.scores_.select("k", "iterations", "variance_explained"))

    # 2. Explain: each segment's means, and how many of its customers left.
    print(segments.profiles_.with_columns(pl.selectors.float().round()))
    left = (pl.col("churned") == "yes").mean().round(2)
    print(segments.labels_.join(bank, on="id").group_by("cluster").agg(left).sort("cluster"))

    # 3. Score next month's customers: their segments, and how likely each is to leave.
    churn = KNeighborsClassifier(15).fit(customers, "churned")
    scored = segments.predict(next_month).join(churn.predict_proba(next_month), on="id")

scored.select("id", "cluster", "probability_yes").write_csv("scored.csv")
print(scored.sort("probability_yes", descending=True).head())
