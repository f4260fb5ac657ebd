"""A whole project, from a bank's PostgreSQL table and a telco's Parquet folder to live scores.

    python bank_and_telco.py postgresql://analyst@localhost/scratch

It makes up the customers, in a new table that it drops at the end, and plays every organisation on
this machine with the commands that each would run on its own. The telco grants nothing beyond the
default policy. The results are segments.csv, segments.html and churn.html.
"""

import socket
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl
import psycopg

from colonnade import KMeans, KNeighborsClassifier, connect

TABLE = "colonnade_example_customers"
COLONNADE = [sys.executable, "-m", "colonnade"]


def make_up_customers():
    """Those who borrow from the bank and stream at the telco tend to leave."""
    random, people = np.random.default_rng(0), np.arange(1000)
    borrows, streams = random.random((2, len(people))) < 0.5
    leaves = random.random(len(people)) < np.where(borrows & streams, 0.85, 0.05)

    def amounts(kind, usual, other):
        return (np.where(kind, other, usual) * random.lognormal(0, 0.15, len(people))).round()

    # The bank writes 07700 900123, and the telco has the number 447700900123.
    bank = pl.DataFrame(
        {
            "phone": [f"07700 900{person:03}" for person in people],
            "balance": amounts(borrows, 14_000, 4_000),
            "loan": amounts(borrows, 5_000, 19_000),
            "churned": np.where(leaves, "yes", "no"),
        }
    )
    telco = pl.DataFrame(
        {
            "msisdn": 447_700_900_000 + people,
            "call_minutes": amounts(streams, 620, 210),
            "data_gb": amounts(streams, 9, 34),
        }
    )
    return bank, telco


def store(database, folder, cleanup):
    """Fill the table and the folder, and return customers who have come to the bank since."""
    bank, telco = make_up_customers()
    connection = cleanup.enter_context(psycopg.connect(database, autocommit=True))
    connection.execute(
        f"CREATE TABLE {TABLE} (phone text, balance numeric, loan numeric, churned text)"
    )
    cleanup.callback(connection.execute, f"DROP TABLE {TABLE}")
    with connection.cursor().copy(f"COPY {TABLE} FROM STDIN (FORMAT csv)") as copy:
        copy.write(bank.head(950).write_csv(include_header=False))
    folder.mkdir()
    for number, part in enumerate(telco[50:998].iter_slices(400)):
        part.write_parquet(folder / f"part-{number:05}.parquet")
    return bank.tail(20).drop("churned")


def deploy(homes, database, usage, cleanup):
    """Make keys, pin cards, register the data and start the nodes, as in docs/operator.md."""

    def at(name, *command):
        done = subprocess.run([*COLONNADE, *command, "--home", homes / name], capture_output=True)
        if done.returncode:
            sys.exit(done.stderr.decode())

    def listening():
        with socket.create_server(("127.0.0.1", 0)) as free:
            address = f"127.0.0.1:{free.getsockname()[1]}"
        return "--address", address, "--listen", address

    at("bank", "init", "--name", "bank", "--role", "business", *listening())
    at("hub", "init", "--name", "hub", "--role", "arbiter", *listening())
    at("telco", "init", "--name", "telco", "--role", "participant")
    at("analyst", "init", "--name", "analyst", "--role", "client")
    pins = {
        "bank": "telco hub analyst",
        "telco": "bank hub",
        "hub": "bank telco",
        "analyst": "bank",
    }
    for name, partners in pins.items():
        at(name, "trust", *(homes / other / f"{other}.card" for other in partners.split()))

    for name in ("bank", "hub", "telco"):
        log = cleanup.enter_context((homes / f"{name}.log").open("w"))
        node = subprocess.Popen([*COLONNADE, "serve", "--home", homes / name], stderr=log)
        cleanup.enter_context(node)
        cleanup.callback(node.terminate)

    phones = "--id-kind", "phone", "--region", "GB"
    reading = "--sql", TABLE, "--id", "phone", *phones, "--log", "balance", "--log", "loan"
    at("bank", "dataset", "add", "customers", database, *reading)
    policy = "--allow", "bank", "--description", "Last month's calls and data, by mobile number"
    at("telco", "dataset", "add", "usage", usage, "--id", "msisdn", *phones, *policy)

    deadline = time.monotonic() + 60
    while subprocess.run([*COLONNADE, "health", "--home", homes / "bank"]).returncode:
        if time.monotonic() > deadline:
            sys.exit((homes / "bank.log").read_text())


def analyse(federation, newcomers):
    """The analyst's part, which is the same between real organisations."""
    print(federation.catalogue(), end="\n\n")
    customers = federation.join("bank:customers", "telco:usage")

    # 1. Segments, at 3 of each person's 8 bits: 1 for the fit and 2 for the answer. With
    # `--consent profiles` from the telco, the traits would come from its columns too.
    segments = KMeans(4, random_state=0, partner_profiles=True)
    segments.fit(customers, "churned", save_as="segments")
    segments.labels_.write_csv("segments.csv")
    segments.report("segments.html")
    for segment in segments.segments_:
        size, churn = segment["rows"], segment["outcome"]["rate"]
        print(f"Segment {segment['cluster']}: {size} customers, of whom {churn:.0%} left")
        print(*(f"  {trait}" for trait in segment["traits"]), sep="\n")

    # 2. What the telco's columns are worth. With scores alone, people pay only for the fit.
    risk = KNeighborsClassifier(
        [5, 15], holdout=0.3, partner_worth=True, scores_only=True, random_state=0
    )
    risk.fit(customers, "churned", save_as="risk")
    risk.report("churn.html")
    for worth in risk.validation_["partner_worth"]:
        line = (
            "{measure}: {alone:.2f} alone, {joint:.2f} jointly, a gain of {low:.2f} to {high:.2f}"
        )
        print(line.format(**worth))

    # 3. Live scores. The bank sends its own columns, and the telco looks the people up.
    scores = federation.scorer("risk", "telco:usage").predict(newcomers)
    print(scores.write_csv())
    print(federation.catalogue("telco"))


def main(database):
    with ExitStack() as cleanup:
        folder = Path(cleanup.enter_context(TemporaryDirectory()))
        newcomers = store(database, folder / "usage", cleanup)
        deploy(folder, database, folder / "usage", cleanup)
        with connect(home=folder / "analyst", purpose="Find who is likely to leave") as federation:
            analyse(federation, newcomers)


if __name__ == "__main__":
    main(sys.argv[1]) if len(sys.argv) == 2 else sys.exit(__doc__)
