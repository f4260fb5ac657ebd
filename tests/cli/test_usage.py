"""What the command line refuses, and how it shares options among holders."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest

from colonnade.cli.commands import build_parser
from colonnade.cli.holders import holder_names, holder_sources
from support.federation import named

PAGE = (Path(__file__).parents[2] / "docs/cli.md").read_text()
GUIDE = (Path(__file__).parents[2] / "docs/analyst.md").read_text()
BOTH = "bank.csv telco.csv"


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (f"kmeans {BOTH}", "required: -k"),
        (f"kmeans {BOTH} -k 8..2", "rising range"),
        (f"kmeans {BOTH} -k 2..4000000000", "at most 100"),
        (f"kmeans {BOTH} -k 2 --seed -1", "--seed"),
        (f"kmeans {BOTH} -k 2 --tol nan", "--tol"),
        (f"kmeans {BOTH} -k 3 --init-ids a,b", "-k must be 2"),
        (f"kmeans {BOTH} -k 2 --key-bits 3072", "--protocol paillier"),
        (f"kmeans {BOTH} -k 2 --detach", "--connect"),
        (f"kmeans {BOTH} -k 2 --save ../up", "../up"),
        ("kmeans bank.csv absent.csv -k 2", "absent.csv: no such file"),
        ("kmeans bank.csv /dev/null -k 2", "not a file"),
        ("kmeans bank:customers telco:usage -k 2", "colonnade init"),
        (f"kmeans {BOTH} -k 2 --out ./telco.csv", "would overwrite the input telco.csv"),
        (f"kmeans {BOTH} -k 2 --summary link.csv", "would overwrite the input bank.csv"),
        (f"kmeans {BOTH} -k 2 --out a.csv --summary a.csv", "would overwrite --out"),
        (f"kmeans {BOTH} -k 2 --out absent/a.csv", "no folder absent"),
        (f"kmeans {BOTH} -k 2 --out a.xlsx", ".parquet"),
        (f"kmeans {BOTH} -k 2 --report a.pdf", ".html"),
        (f"kmeans {BOTH} -k 2 --drop absent", "none of bank.csv, telco.csv has"),
        (f"kmeans {BOTH} -k 2 --id a --id b", "--id telco:b"),
        (f"kmeans {BOTH} -k 2 --na telko:-1", "not telko"),
        (f"kmedoids {BOTH} -k 2 --components 1.5", "neither a count"),
        (f"knn {BOTH} --holdout 0.2", "--label --rule --labels-from"),
        (f"knn {BOTH} --label churned", "nothing to do"),
        (f"knn {BOTH} --label churned --holdout 20", "between 0 and 1"),
        (f"knn {BOTH} --label churned --query bank_new.csv", "each of the 2 holders"),
        (f"knn {BOTH} --rule rich --holdout 0.2", "CLASS:CONDITION"),
        ("knn bank.csv --label churned --query bank_new.csv --out bank_new.csv", "overwrite"),
        ("knn bank.csv --labels-from telco.csv --holdout 0.2", "no clustering's result"),
        (f"predict absent {BOTH}", "no model named 'absent'"),
        ("models delete absent", "no model named 'absent'"),
        ("align bank.csv", "at least two"),
    ],
)
def test_bad_usage_exits_2_with_its_cause_and_starts_nothing(run, folder, monkeypatch, line, cause):
    monkeypatch.setattr(subprocess, "Popen", None)
    (folder / "link.csv").symlink_to("bank.csv")
    before = {path: path.read_bytes() for path in folder.iterdir()}

    done = run(*line.split(), expect=2)

    assert cause in done.stderr and len(done.stderr.splitlines()) <= 3 and not done.stdout
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


@pytest.mark.parametrize(
    ("ids", "k", "cause"),
    [
        ("abc", 4, "more clusters than there are rows"),
        ("abb", 2, "repeat"),
        ("xyz", 2, "no ID in common"),
    ],
)
def test_unusable_data_exits_2_and_writes_nothing(run, federation, connected, ids, k, cause):
    bank, telco = (pl.DataFrame({"id": list(own), "x": [1, 2, 4]}) for own in ("abc", ids))
    data = named(federation.add(bank=bank, telco=telco))

    done = run(
        "kmeans", *data, "-k", k, "--out", "o.csv", "--summary", "o.json", *connected, expect=2
    )

    assert cause in done.stderr
    assert not list(Path().glob("o.*"))


@pytest.mark.parametrize(
    ("files", "names"),
    [
        (["a/bank.csv", "telco.v2.csv.gz"], ["bank", "telco.v2"]),
        (["north/data.csv", "south/data.csv"], ["north", "south"]),
        (["data.csv", "data.parquet", "DATA.tsv"], ["data", "data-2", "DATA-3"]),
        (["Q1 sales (final).csv", "客户.csv", "#.csv"], ["Q1_sales_final", "客户", "table"]),
    ],
)
def test_holders_are_named_after_their_files(files, names):
    assert holder_names(files) == names


def test_reading_options_go_to_the_holders_that_they_are_meant_for(folder):
    line = f"kmeans {BOTH} -k 2 --id TELCO:id --id ID --drop Texts --drop bank.csv:a:b --na 00:00"
    args = build_parser().parse_args(line.split())

    sources = holder_sources(args, ["bank", "telco"], training=True)

    assert sources["bank"].reading == {"id": "ID", "drop": ("a:b",), "na": ("00:00",)}
    assert sources["telco"].reading == {"id": "id", "drop": ("Texts",), "na": ("00:00",)}


def test_the_demo_overwrites_no_file_but_its_own(run, folder):
    run("demo", "--write", ".")
    (folder / "telco.csv").write_text("id,x\n1,2\n")
    assert "telco.csv holds other data" in run("demo", "--write", ".", expect=2).stderr
    assert (folder / "telco.csv").read_text() == "id,x\n1,2\n"


def test_help_loads_no_heavy_library():
    program = (
        "import sys; from colonnade.cli.commands import build_parser;"
        "build_parser().format_help();"
        "print(*{'numpy', 'polars', 'grpc', 'google', 'cryptography'} & sys.modules.keys())"
    )
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (done.stdout.strip(), done.stderr) == ("", "")


@pytest.mark.parametrize("command", ["kmeans", "kmedoids", "knn", "predict", "align", "inspect"])
def test_every_option_is_documented(run, command):
    options = set(re.findall(r"^  (--[a-z-]+)", run(command, "--help").stdout, re.M))
    assert options and not [option for option in options if option not in PAGE]


def test_the_documented_commands_run(run):
    """On the bank's files alone, which spares a federation for each."""
    lines = re.search(r"```\n(.*?)```", GUIDE, re.S)[1].splitlines()
    for line in lines:
        arguments = shlex.split(
            re.sub(r"(--query )?telco\w*\.csv ?(?=.)|--query telco.*", "", line), True
        )
        if arguments[1] != "align":
            run(*arguments[1:])
    assert pl.read_csv("classes.csv").columns == [
        "id",
        "prediction",
        "probability_no",
        "probability_yes",
    ]
    assert "What sets each segment apart" in Path("segments.html").read_text()
    assert "risk" in run("models", "list").stdout
