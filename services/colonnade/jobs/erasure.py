"""Removing people from the model parts that a holder stores, with no partner's help."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from colonnade.home import Model, ModelInfo
from colonnade.home.store.models import Models, pack_ids
from colonnade.jobs.description import task_named
from colonnade.tables import ReadOptions
from colonnade.tables.ids.spellings import People


@dataclass
class Erased:
    rows: dict[ModelInfo, int] = field(default_factory=dict)
    retired: list[ModelInfo] = field(default_factory=list)
    unknown: list[ModelInfo] = field(default_factory=list)  # They hold people, but not their IDs.


def erase_from_models(
    models: Models, people: People, readings: Mapping[str, ReadOptions]
) -> Erased:
    """`readings` say, by a model's ID, how its training data is read."""
    erased = Erased()

    def without_them(model: Model) -> Model | None:
        info, task, held = model.info, task_named(model.info.algorithm), model.ids
        if info.noisy:
            return model
        if held is None:
            if task.keeps_people:
                erased.unknown.append(info)
            return model
        rows = people.among(held, readings.get(info.id)).arg_true()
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
