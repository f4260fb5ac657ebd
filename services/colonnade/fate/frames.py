"""FATE's dataframes, into a job and out of it."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import polars as pl
from fate.arch.dataframe import PandasReader

from colonnade.tables import read_table, save_frame
from colonnade_core.errors import InputError


class DataFrameInput:
    """A dataframe whose match ID is the ID."""

    def __init__(self, dataframe: Any) -> None:
        schema = dataframe.schema
        if schema.weight_name:
            raise InputError("Colonnade does not weigh rows. Give it a dataframe without weights.")
        if not schema.match_id_name:
            raise InputError("The dataframe has no match ID, by which to join its rows.")
        self.label: str | None = schema.label_name
        self._sample_id, self._match_id = schema.sample_id_name, schema.match_id_name
        self._frame = dataframe.as_pd_df()

    def save(self, path: Path, id_column: str) -> None:
        frame = self._frame.drop(columns=self._sample_id)
        save_frame(frame.rename(columns={self._match_id: id_column}), path)

    def output(self, ctx: Any, rows: pl.DataFrame) -> Any:
        """Return a job's rows as a dataframe, under their own sample and match IDs."""
        ids, values = rows.to_series(), rows[:, 1:]
        frame = self._frame[[self._sample_id, self._match_id]].iloc[self._positions(ids)].copy()
        types = {}
        for column in map(_as_label, values):
            frame[column.name] = column.to_numpy()
            types[column.name] = frame[column.name].dtype.name
        reader = PandasReader(self._sample_id, match_id_name=self._match_id, dtype=types)
        return reader.to_frame(ctx, frame)

    def _positions(self, ids: pl.Series) -> list[int]:
        """Find IDs in the input, whose spelling the reader may have normalised."""
        numbered = self._frame[[self._match_id]].set_axis(["id"], axis=1)
        with TemporaryDirectory() as folder:
            path = Path(folder, "ids.parquet")
            table = read_table(path, save_frame(numbered.assign(row=range(len(numbered))), path))
        return table.tiles["row"].filter(table.ids.is_in(ids.implode())).cast(pl.Int64).to_list()


def _as_label(column: pl.Series) -> pl.Series:
    """Give whole-number classes back as numbers, which FATE's labels are."""
    if column.name != "prediction":
        return column
    numbers = column.cast(pl.Int64, strict=False)
    return numbers if numbers.cast(pl.String).equals(column) else column
