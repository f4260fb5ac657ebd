"""A schema's columns as the API describes them."""

from colonnade.tables.schema import MISSING, Schema
from colonnade.v1.jobs_pb2 import Feature

_KINDS = {
    "number": Feature.KIND_NUMBER,
    "date": Feature.KIND_DATE,
    "category": Feature.KIND_CATEGORY,
}


def describe_columns(schema: Schema) -> list[Feature]:
    """Describe the columns that a job trains on."""
    return [
        Feature(
            name=column.name,
            kind=_KINDS[column.kind],
            categories=[value or MISSING for value in column.categories],
        )
        for column in schema.columns
        if column.encoded_names
    ]


def encoded_names(column: Feature) -> list[str]:
    return [f"{column.name}={value}" for value in column.categories] or [column.name]
