import random
import re
from decimal import Decimal

import numpy as np
import phonenumbers
import polars as pl
import pytest

from colonnade.tables import ReadOptions, read_table
from colonnade.tables.ids.kinds import canonical_ids
from colonnade_core.errors import InputError

UUID = "0a1b2c3d-4e5f-6071-8293-a4b5c6d7e8f9"


def rows(ids):
    return pl.DataFrame({"id": ids, "x": 1}).write_csv()


@pytest.mark.parametrize(
    ("kind", "standard", "spellings"),
    [
        (None, UUID, [UUID.upper(), f"{{{UUID}}}"]),
        (None, "1001", ["1001.0", "1001.00", "1001.0000000000"]),
        (None, "1.000", []),
        ("number", "980", ["0980", "+980", "00980.0", '="0980"']),
        ("number", "0", ["000"]),
        ("email", "ann.lee@example.org", [" Ann.Lee@Example.ORG"]),
        ("uuid", UUID, [UUID.replace("-", "").upper(), f"urn:uuid:{UUID}"]),
        (
            "phone",
            "+447700900123",
            ["07700 900123", "7700900123", "447700900123", "+44 (0)7700-900123", "00447700900123"],
        ),
    ],
)
def test_every_spelling_of_an_id_is_one_id(read, kind, standard, spellings):
    for spelling in [standard, *spellings]:
        table = read(rows([spelling]), id_kind=kind, region="gb")
        assert table.ids.to_list() == [standard]
        assert table.positions([spelling.strip(), "other"]) == [0, None]


def test_whole_decimals_in_parquet_are_integers(tmp_path):
    ids = pl.Series("id", [Decimal(1200), Decimal(10**20 + 1)], pl.Decimal(38, 3))
    ids.to_frame().write_parquet(path := tmp_path / "a.parquet")
    assert read_table(path).ids.to_list() == ["1200", str(10**20 + 1)]


@pytest.mark.parametrize(
    ("ids", "options", "message"),
    [
        (["1", "A2"], {"id_kind": "number"}, "line 3.*'A2' does not fit --id-kind number"),
        (["7", "07"], {"id_kind": "number"}, "repeats.*lines 2, 3"),
        (["a@b.org", "none"], {"id_kind": "email"}, "line 3.*does not fit"),
        (["+447700900123", "07700900124"], {"id_kind": "phone"}, "line 3.*--region"),
        (["0770"], {"id_kind": "phone", "region": "GB"}, "does not fit"),
        (["1"], {"id_kind": "phone", "region": "UK"}, "'UK' is no country's code"),
        (["1"], {"id_kind": "iban"}, "one of number, email, uuid, hash"),
    ],
)
def test_an_id_that_is_not_of_its_kind_is_refused(read, ids, options, message):
    with pytest.raises(InputError, match=message):
        read(rows(ids), **options)


@pytest.mark.parametrize("region", ["GB", "US", "DE", "IT", "RU", "IN", "CN", "BR", "AR", "AU"])
def test_phone_numbers_in_bulk_equal_the_library_s_one_by_one(region):
    generator, texts = random.Random(region), []
    for country in [region] * 6 + generator.sample(sorted(phonenumbers.SUPPORTED_REGIONS), 6):
        number = phonenumbers.example_number_for_type(country, generator.choice([0, 1]))
        if number is None:
            continue
        dialled = phonenumbers.format_out_of_country_calling_number(number, region)
        full = phonenumbers.format_number(number, phonenumbers.PhoneNumberFormat.INTERNATIONAL)
        for text in (dialled, full, full[1:]) * 6:
            kept = generator.randrange(2, 9)
            rest = re.sub(r"\d", lambda _: generator.choice("0123456789"), text[kept:])
            texts.append(text[:kept] + rest)

    def alone(text):
        try:
            number = phonenumbers.parse(text, region)
        except phonenumbers.NumberParseException:
            return None
        possible = phonenumbers.is_possible_number_with_reason(number) == 0
        return phonenumbers.format_number(number, 0) if possible else None

    found = canonical_ids(pl.Series(texts), ReadOptions(id_kind="national-phone", region=region))
    assert found.to_list() == list(map(alone, texts))
    assert found.count() > 50


@pytest.mark.parametrize(
    ("pattern", "matches", "cause"),
    [
        (
            "{:04}",
            lambda n: n >= 1000,
            "Some of this holder.s IDs have leading zeros.*--id-kind number",
        ),
        ("User{}@example.org", lambda n: n % 3 == 0, "e-mail.*--id-kind email"),
        ("+44770090{:04}", None, "phone numbers.*--id-kind phone"),
        ("0770090{:04}", None, "phone numbers.*--id-kind number or phone"),
        ("{}", None, "plain numbers.*leading zeros"),
        ("{:04}", lambda n: n % 4 == 0, None),
        ("User{}@example.org", lambda n: n % 9 > 0, None),
        ("C-{}", None, "letter case.*--id-kind caseless"),
        ("C-{}", lambda n: n % 2, None),
    ],
)
def test_the_cause_of_few_matches_is_named_without_an_id(read, pattern, matches, cause):
    numbers = {pattern.format(n): n for n in range(980, 1020)}
    table = read(rows(list(numbers)))
    matched = matches and np.flatnonzero([matches(numbers[id]) for id in table.ids])
    found = table.few_matches_cause(matched)
    if cause is None:
        assert found is None
    else:
        assert re.search(cause, found) and not re.search(r"\d|User", found)
