"""Keys of several columns, hashes, phone numbers with no plus, and repeated headers."""

import hashlib
import random
import re

import numpy as np
import pandas as pd
import phonenumbers
import polars as pl
import pytest

from colonnade import KMeans, Source, local_federation
from colonnade.tables import ReadOptions, read_rows, read_table
from colonnade.tables.ids.kinds import canonical_ids
from colonnade.tables.ids.spellings import People
from colonnade_core.errors import InputError
from support.cli import colonnade

DIGEST = hashlib.sha256(b"ann").digest()
KEYS = [("1", "11"), ("11", "1"), ("a|b", "c"), ("a", "b|c"), ("a%7cb", "c"), ("=1", "007")]


def keyed():
    shop, till = zip(*KEYS, strict=True)
    return pl.DataFrame({"shop": shop, "till, no": till, "x": [0.0, 1, 2, 10, 11, 12]})


@pytest.mark.parametrize(
    ("written", "kind", "region", "number"),
    [
        ("4917612345678", "phone", "DE", "+4917612345678"),
        ("17612345678", "phone", "DE", "+4917612345678"),
        ("33612345678", "phone", "GB", "+33612345678"),
        ("6568123456", "phone", "US", "+16568123456"),
        ("9123456789", "phone", "IN", "+919123456789"),
        ("4921123456", "national-phone", "DE", "+494921123456"),
        ("4921123456", "international-phone", "DE", "+4921123456"),
        ("4921123456", "international-phone", None, "+4921123456"),
    ],
)
def test_a_phone_number_with_no_plus_gets_its_code_once(read, written, kind, region, number):
    assert read(f"id,x\n{written},1\n", id_kind=kind, region=region).ids.to_list() == [number]


def test_a_number_that_is_valid_both_ways_names_what_settles_it(read):
    with pytest.raises(InputError, match=r"line 3.*national-phone or --id-kind international"):
        read("id,x\n030 123457,1\n4921123456,2\n", id_kind="phone", region="DE")


def is_mobile_of(region, text):
    number, kinds = phonenumbers.parse(text), phonenumbers.PhoneNumberType
    mobile = phonenumbers.number_type(number) in (kinds.MOBILE, kinds.FIXED_LINE_OR_MOBILE)
    return mobile and number.country_code == phonenumbers.country_code_for_region(region)


@pytest.mark.parametrize("region", ["DE", "US", "IN", "IT", "BR"])
def test_a_number_with_no_plus_is_read_in_the_way_that_the_library_finds_valid(region):
    generator, expected = random.Random(region), {}
    for country in [region] * 10 + generator.sample(sorted(phonenumbers.SUPPORTED_REGIONS), 20):
        example = phonenumbers.example_number_for_type(country, generator.choice([0, 1]))
        full = phonenumbers.format_number(example, 0)[1:-3] + f"{generator.randrange(1000):03}"
        for text in (full, full.removeprefix(str(example.country_code)).lstrip("0")):
            valid = set()
            for reading in (text, f"+{text}"):
                try:
                    number = phonenumbers.parse(reading, region)
                except phonenumbers.NumberParseException:
                    continue
                standard = phonenumbers.format_number(number, 0)
                if phonenumbers.is_valid_number(number) and reading in (text, standard):
                    valid.add(standard)
            if len(valid) == 2:
                valid = {number for number in valid if is_mobile_of(region, number)} or valid
            if valid:
                expected[text] = valid.pop() if len(valid) == 1 else None
    found = canonical_ids(pl.Series([*expected]), ReadOptions(id_kind="phone", region=region))
    assert dict(zip(expected, found, strict=True)) == expected


@pytest.mark.parametrize(
    ("cell", "kind", "standard"),
    [
        (DIGEST.hex().upper(), "hash", DIGEST.hex()),
        ("0x" + DIGEST.hex().upper(), "hash", DIGEST.hex()),
        ("\\x" + DIGEST.hex(), "hash", DIGEST.hex()),
        (DIGEST, "hash", DIGEST.hex()),
        (DIGEST, None, DIGEST.hex()),
        (DIGEST.hex().upper().encode(), "hash", DIGEST.hex()),
        ("Zoë-7".encode(), None, "Zoë-7"),
        (b"\xed\xa0\x80", None, "eda080"),
        ("Zoë-7", "caseless", "zoë-7"),
    ],
)
def test_hashes_and_bytes_have_one_spelling(tmp_path, cell, kind, standard):
    pl.DataFrame({"id": [cell]}).write_parquet(path := tmp_path / "a.parquet")
    assert read_table(path, ReadOptions(id_kind=kind)).ids.to_list() == [standard]


@pytest.mark.parametrize(
    ("spell", "kind"),
    [
        (lambda n: hashlib.sha256(bytes([n])).hexdigest(), "hash"),
        (lambda n: f"user{n}@example.org", "email"),
        (lambda n: f"cust-{n}", "caseless"),
    ],
)
def test_a_fifth_lost_to_letter_case_is_reported(read, spell, kind):
    ids = [spell(n) if n % 5 else spell(n).upper() for n in range(40)]
    table = read(pl.DataFrame({"id": ids, "x": 1}).write_csv())
    matched = np.flatnonzero([id.islower() for id in table.ids])
    assert re.search(f"letter case.*--id-kind {kind}", table.few_matches_cause(matched))


@pytest.mark.parametrize(
    "text",
    [
        "id,plan\na,x\nid,plan\nb,y\n",
        "id,x\n1,5\n\ufeffID,X\n2,6\n",
        "plan,town\nx,Oslo\nplan,town\ny,Rome\n",
    ],
)
def test_a_repeated_header_is_nobody(read, text):
    with pytest.raises(InputError, match=r"line 3.*repeats the header"):
        read(text)


def test_a_person_may_be_named_as_the_column_is(read):
    assert read("id,x\nID,5\nFR,6\n").ids.to_list() == ["FR", "ID"]


def test_a_key_is_the_same_in_a_file_and_in_a_call(read):
    table = read("Sales\n" + keyed().write_csv(), id='shop,"till, no"')
    assert table.ids.n_unique() == len(KEYS)
    assert [column.name for column in table.schema.columns] == ["x"]
    called = read_rows(keyed(), "call", table.options, table.schema)
    assert set(called.ids) == set(table.ids)
    assert read(keyed().drop("shop")[:2].write_csv(), id="till, no").ids.to_list() == ["1", "11"]


def test_each_column_of_a_key_has_its_kind(read):
    table = read("a,b,x\n007,Ann,1\n7,Bo,2\n", id="a,b", id_kind="number,text")
    assert table.positions(["07|Bo", "7|Ann", "7|ann", "7"]) == [1, 0, None, None]
    with pytest.raises(InputError, match=r"'a,b' repeats.*lines 2, 3"):
        read("a,b\n07,1\n7,1\n", id="a,b", id_kind="number")
    with pytest.raises(InputError, match="'b' is blank"):
        read("a,b\n1,\n7,1\n", id="a,b")


def test_results_and_live_scores_join_back_by_every_column(tmp_path):
    bank = pd.DataFrame({"shop": [1, 11] * 20, "till": np.arange(40) // 2, "x": np.arange(40.0)})
    bank["till"] = [hashlib.sha256(bytes([n])).digest() for n in bank["till"]]
    telco = bank.rename(columns={"x": "y", "shop": "s"})[::-1]
    sources = {"bank": Source(bank, id=["shop", "till"]), "telco": Source(telco, id="s,till")}
    with local_federation(home=tmp_path, progress=False, **sources) as federation:
        model = KMeans(2, random_state=0).fit(federation.join("bank", "telco"), save_as="m")
        joined = bank.merge(model.labels_, on=["shop", "till"])
        live = federation.scorer("m", "bank", "telco").predict(bank[:5])
    assert len(joined) == 40 and joined["cluster"].diff().abs().sum() == 1
    assert live[["shop", "till"]].equals(bank[["shop", "till"]][:5])
    assert live["cluster"].to_list() == joined["cluster"][:5].to_list()


def test_a_key_serves_starts_labels_and_erasure_on_the_command_line(tmp_path):
    keyed().write_csv(tmp_path / "a.csv")

    def run(*words):
        return colonnade(*words, "--id", 'shop,"till, no"', "--home", "home", cwd=tmp_path)

    run("kmeans", "a.csv", "-k", 2, "--init-ids", "a|b%7cc,1|11", "--out", "c.csv")
    found = run(
        *("knn", "a.csv", "-k", 1, "--labels-from", "c.csv", "--query", "a.csv"),
        *("--save", "m", "--out", "p.parquet"),
    )
    joined = keyed().join(pl.read_parquet(tmp_path / "p.parquet"), ["shop", "till, no"]).sort("x")
    assert joined["prediction"].to_list() == ["1"] * 3 + ["0"] * 3, found.stderr
    keyed()[2:4].write_csv(tmp_path / "gone.csv")
    erased = run("erase", "--from", "gone.csv")
    assert "Erased 2 rows" in erased.stdout + erased.stderr


@pytest.mark.parametrize(
    ("stored", "given", "kind"),
    [
        ([DIGEST.hex(), DIGEST[::-1].hex()], DIGEST.hex().upper(), None),
        ([DIGEST[:16].hex().upper(), "b"], "0x" + DIGEST[:16].hex(), None),
        ([DIGEST[:8].hex(), "b"], DIGEST[:8].hex().upper(), "hash"),
        (["A|ann@example.org", "a|ann@example.org"], "A|Ann@Example.org", None),
        (["1|11", "11|1", "111"], "01|011", "number"),
        (["+4921123456", "+494921123456"], "4921123456", "international-phone"),
    ],
)
def test_erasure_finds_one_person_under_each_kind(stored, given, kind):
    marks = People(pl.Series([given])).among(pl.Series(stored), ReadOptions(id_kind=kind))
    assert marks.arg_true().to_list() == [0]


def test_erasure_leaves_and_names_a_key_that_only_resembles_the_given_one():
    people = People(pl.Series(["01|7"]))
    assert not people.among(pl.Series(["1|7", "17"])).any()
    assert people.similar == {"01|7": "1|7"}
