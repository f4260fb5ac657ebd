"""Removing people from the model parts that a holder stores, with no partner's help."""

from dataclasses import dataclass, field, replace

import polars as pl

from colonnade.home import Model, ModelInfo
from colonnade.home.models import Models, pack_ids
from colonnade.jobs.registry import task_named


@dataclass
class Erased:
    rows: dict[ModelInfo, int] = field(default_factory=dict)
    retired: list[ModelInfo] = field(default_factory=list)
    unknown: list[ModelInfo] = field(default_factory=list)  # They hold people, but not their IDs.


def erase_from_models(models: Models, ids: pl.Series) -> Erased:
    erased = Erased()

    def without_them(model: Model) -> Model | None:
        info, task, held = model.info, task_named(model.info.algorithm), model.ids
        if held is None:
            erased.unknown += [info] * task.keeps_people
            return model
        rows = held.is_in(ids.implode()).arg_true()
        if rows.is_empty():
            return model
        arrays = task.erase(model.arrays, rows.to_numpy())
        if arrays is None:
            erased.retired.append(info)
            return None
        erased.rows[info] = len(rows)
        blanked = pack_ids(held.clone().scatter(rows, ""))
        return replace(model, arrays=arrays | {"ids": blanked})

    models.rewrite_all(without_them)
    return erased
