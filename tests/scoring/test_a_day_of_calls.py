"""A day's worth of live calls between real nodes, under the default budgets of bits."""

import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from colonnade import KMeans, KNeighborsClassifier
from colonnade.client.connection import Connection
from colonnade.home import Policy
from colonnade.node.transport.timeouts import Timeouts
from colonnade.tables import ReadOptions, read_table
from support.churn import churn, pooled_answers, with_cells
from support.homes import granting
from support.nodes import Nodes

CALLS, CLIENTS, PEOPLE, TRAINING_ROWS = 20_000, 8, 5_000, 1_000
GRANT = granting(bits_per_month=1, queries_per_day=10 * CALLS, predictions_per_id=10)


def register(nodes, holder, name, frame, label=None):
    frame.write_parquet(path := nodes.local.folder / f"{holder}-{name}.parquet")
    options, policy = ReadOptions(label=label), Policy({"bank": GRANT})
    schema = read_table(path, options).schema
    nodes.homes[holder].datasets.add(name, path, options, schema=schema, policy=policy)


@pytest.mark.soak
@pytest.mark.filterwarnings("ignore:telco")
def test_a_day_of_calls_leaves_the_service_and_the_next_job_working():
    bank, telco = (churn(TRAINING_ROWS + PEOPLE, holder) for holder in ("bank", "telco"))
    training = [bank[:TRAINING_ROWS], telco[:TRAINING_ROWS]]
    bank, telco = bank[TRAINING_ROWS:], telco[TRAINING_ROWS:]
    # Some lie 10 standard deviations out, and must be answered. Others are beyond all reach.
    telco = with_cells(telco, "telco_charges", dict.fromkeys(range(3, PEOPLE, 50), 400.0))
    expected = pooled_answers(training, [bank, telco], 5)
    bad = dict.fromkeys(range(7, PEOPLE, 250), 1e30)
    telco = with_cells(telco, "telco_charges", bad)

    with Nodes(timeouts=Timeouts()) as nodes:
        register(nodes, "bank", "past", training[0], "y")
        register(nodes, "telco", "past", training[1])
        register(nodes, "telco", "now", telco)
        local, ledger = nodes.local, nodes.homes["telco"].ledger
        card = nodes.homes["bank"].card
        with Connection(local.client, card, local.address, "polars", False) as client:
            KNeighborsClassifier(5).fit(client.join("bank:past", "telco:past"), "y", save_as="risk")
            scorer, before = client.scorer("risk", "telco:now"), ledger.account("bank").summary_bits

            def call(number):
                person, start = number % PEOPLE, time.monotonic()
                answer = scorer.predict(bank[person])["prediction"].item()
                assert answer == (None if person in bad else expected[person]), number
                return time.monotonic() - start

            start, seconds = time.monotonic(), []
            with ThreadPoolExecutor(CLIENTS) as pool:
                for first in range(0, CALLS, PEOPLE):
                    nodes.homes["bank"].erasures.begin()  # So that no answer comes from memory.
                    seconds += pool.map(call, range(first, first + PEOPLE))
            median, slow = 1000 * np.quantile(seconds, [0.5, 0.99])
            print(f"{time.monotonic() - start:.0f} s; median {median:.0f} ms; 99% {slow:.0f} ms")

            assert ledger.account("bank").summary_bits == before
            assert nodes.homes["telco"].budgets.spent("now", "bank")[2] == CALLS
            entries = nodes.homes["telco"].audit.entries()
            accepted = [each["details"] for each in entries if each["event"] == "job.accepted"]
            assert [each["task"] for each in accepted].count("live scoring") == 1
            call(0)
            fitted = KMeans(3, random_state=0).fit(client.join("bank:past", "telco:past"))
            assert fitted.result_.rows["cluster"].count() == TRAINING_ROWS
