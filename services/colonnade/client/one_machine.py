"""A throw-away federation for someone who has every holder's table."""

import os
import re
import weakref
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

from colonnade.client.federation import Federation, Frames, Joined
from colonnade.client.folders import default_home
from colonnade.client.local_models import LocalModelStore
from colonnade.client.progress import progress_bar
from colonnade.client.result import Result, name_columns
from colonnade.client.source import Source
from colonnade.home import Home, check_name, new_id
from colonnade.jobs.description import task_of
from colonnade.jobs.spec import MAX_HOLDERS, check_spec
from colonnade.local import LocalFederation
from colonnade.tables import ReadOptions
from colonnade.tables.schema import id_option
from colonnade.v1 import jobs_pb2 as api
from colonnade_core.errors import InputError, NodeError

if TYPE_CHECKING:
    from colonnade.client.connection import Connection


def local_federation(
    *,
    home: str | os.PathLike[str] | None = None,
    arbiter: bool = True,
    frames: Frames | None = None,
    progress: bool = True,
    **holders: Any,
) -> "OneMachine":
    """Start a node for each holder, given as name=path, name=frame or name=Source(...).

    The first holder is the business node. Models saved by name are kept under `home`. Results come
    as the kind of frame that the first holder gave, or polars for a file, unless `frames` says.
    Paillier jobs need no `arbiter`.
    """
    sources = {holder: Source.of(table) for holder, table in holders.items()}
    if not sources:
        raise InputError('name each holder and its table: local_federation(bank="bank.csv", ...)')
    if frames is None:
        frames = "pandas" if next(iter(sources.values())).library == "pandas" else "polars"
    folder = Path(home).expanduser() if home else default_home()
    return OneMachine(sources, folder, arbiter=arbiter, frames=frames, progress=progress)


class OneMachine(Federation):
    """Real nodes on loopback, whose policies allow everything. A lone holder runs in-process."""

    def __init__(
        self,
        sources: Mapping[str, Source],
        home: Path,
        *,
        arbiter: bool = True,
        frames: Frames = "polars",
        progress: bool = True,
    ) -> None:
        super().__init__(frames, progress)
        if len(sources) > MAX_HOLDERS:
            raise InputError(f"a job has at most {MAX_HOLDERS} holders, not {len(sources)}")
        self.holders = tuple(check_name(holder, "holder") for holder in sources)
        self.nodes: LocalFederation | None = None
        self.connection: Connection | None = None
        self._store = LocalModelStore(home)
        self._given: dict[tuple[str, str], dict[str, Any]] = {}  # Reading options, by data set.
        self._model_reading: dict[str, dict[str, ReadOptions]] = {}  # Of the unnamed models.
        self._saved_frames: set[tuple[str, str]] = set()  # The data sets that were frames.
        self._tables_added = 0
        with ExitStack() as stack:
            self._start(stack, arbiter)
            self._first = {ref.holder: ref.dataset for ref in self.add(**sources).refs}
            self._stop = weakref.finalize(self, stack.pop_all().close)

    def __repr__(self) -> str:
        return f"<local federation of {', '.join(self.holders)}>"

    def add(self, /, **tables: Any) -> Joined:
        """Give holders further tables, such as new rows, and return them joined.

        Rows to predict are read as the training rows were, unless a `Source` says otherwise.
        """
        self._check_open()
        self._tables_added += 1
        dataset = f"table-{self._tables_added}"
        for holder, table in tables.items():
            self._register(self._known(holder), dataset, Source.of(table))
        refs = (api.DataRef(holder=holder, dataset=dataset) for holder in self.holders)
        return Joined(self, tuple(ref for ref in refs if ref.holder in tables))

    def add_clustering(self, path: Path) -> str:
        """Take in a clustering's result file, and return a job ID for `labels_from_job`."""
        import polars as pl

        from colonnade.tables import column_names, read_table
        from colonnade.tables.ids.keys import id_columns_among

        names = column_names(path, ReadOptions())
        if len(names) < 2 or "cluster" not in names[1:]:
            raise InputError(f"{path} is no clustering's result: an ID column, then `cluster`")
        own = ReadOptions(**self._given[self.holders[0], self._first[self.holders[0]]])
        key = id_columns_among(own, names) if len(own.id_names) > 1 else []
        key = key or names[:1]
        others = tuple(name for name in names if name not in (*key, "cluster"))
        table = read_table(path, ReadOptions(id=id_option(key), label="cluster", drop=others))
        rows = pl.DataFrame({"ids": table.ids, "clusters": table.labels}).drop_nulls()
        try:
            rows = rows.cast({"clusters": pl.UInt32})
        except pl.exceptions.InvalidOperationError:
            raise InputError(f"{path}: column `cluster` must hold whole numbers from 0") from None
        job = api.Job(id=new_id(), state=api.Job.STATE_SUCCEEDED)
        summary = api.Summary(cluster=api.ClusterSummary())
        self._homes[self.holders[0]].jobs.put_result(job, summary, rows)
        return job.id

    def models(self) -> list[api.Model]:
        return self._store.describe()

    def delete_model(self, name: str) -> None:
        self._store.delete(self._store.find(name))

    def score(self, request: api.ScoreRequest) -> api.ScoreResponse:
        assert self.connection is not None
        return self.connection.score(request)

    def _score_request(self, request: api.ScoreRequest) -> api.ScoreRequest:
        if self.connection is None:
            raise InputError("live scoring needs a partner: with one table, use predict")
        if not request.data or request.data[0].holder != self.holders[0]:
            request.data.insert(0, self._find(self.holders[0]))
        homes = [self._homes[self._known(ref.holder)] for ref in request.data]
        self._read_like(request.data, self._load_model(request.model, homes))
        return request

    def _start(self, stack: ExitStack, arbiter: bool) -> None:
        if len(self.holders) == 1:
            self._folder = Path(stack.enter_context(TemporaryDirectory(prefix="colonnade-")))
            (name,) = self.holders
            home = Home.create(self._folder / "home", name, "business", open_policy=True)
            stack.callback(home.close)
            self._homes = {name: home}
            return
        self.nodes = nodes = stack.enter_context(LocalFederation(self.holders, arbiter=arbiter))
        self._folder, self._homes = nodes.folder, nodes.homes

        from colonnade.client.connection import Connection  # Loads while the nodes start.

        card = nodes.homes[self.holders[0]].card
        self.connection = stack.enter_context(
            Connection(nodes.client, card, nodes.address, self.frames, self.progress)
        )

    def _register(self, holder: str, dataset: str, source: Source) -> None:
        given, path = dict(source.reading), source.path
        if path is None:
            from colonnade.tables import save_frame

            path = self._folder / f"{holder}-{dataset}.parquet"
            self._saved_frames.add((holder, dataset))
            if id_column := save_frame(source.frame, path, ReadOptions(**given)).id:
                given["id"] = id_column
        self._given[holder, dataset] = given
        self._homes[holder].datasets.add(dataset, path, ReadOptions(**given))

    def _known(self, holder: str) -> str:
        if holder not in self.holders:
            raise InputError(f"no holder is named {holder!r}; there are {', '.join(self.holders)}")
        return holder

    def _find(self, name: str) -> api.DataRef:
        if ":" in name:
            return super()._find(name)
        return api.DataRef(holder=name, dataset=self._first[self._known(name)])

    def run(self, spec: api.JobSpec) -> Result:
        self._check_open()
        with self.running(spec) as result:
            return result

    @contextmanager
    def running(self, spec: api.JobSpec) -> Iterator[Result]:
        """Run a job. A model that it saves replaces the earlier one only if the block succeeds."""
        options = check_spec(spec)
        homes = [self._homes[self._known(ref.holder)] for ref in spec.data]
        if spec.HasField("predict"):
            self._read_like(spec.data, self._load_model(spec.predict.model, homes))
            yield self._execute(spec)
            return

        trained: dict[str, ReadOptions] = {}
        if start := spec.cluster.start_from:
            self._read_like(spec.data, trained := self._load_model(start, homes))
        reading = {
            ref.holder: replace(
                trained.get(ref.holder, ReadOptions()),
                **self._given.get((ref.holder, ref.dataset), {}),
            )
            for ref in spec.data
        }
        self._read_like(options.get("query", ()), reading)
        unnamed = spec.save_as in self._unnamed_models
        named = bool(spec.save_as) and not (unnamed or spec.dry_run)
        if named:
            self._store.prepare()
        result = self._execute(spec)
        if unnamed:
            self._model_reading[spec.save_as] = reading
        with self._store.keeping(spec.save_as, homes, reading) if named else nullcontext():
            yield result

    def _load_model(self, name: str, homes: Sequence[Home]) -> dict[str, ReadOptions]:
        """Copy a model into homes that lack it. Return how its training files were read."""
        if name in self._model_reading:
            return self._model_reading[name]
        if re.fullmatch("unnamed-[0-9a-f]{12}", name):
            raise InputError(
                "this model was fitted on another federation and ended with it; "
                "fit with save_as=NAME to keep one"
            )
        info = self._store.find(name)
        if tuple(home.config.name for home in homes) != tuple(info.holders):
            raise InputError(f"model {name!r} needs a table from each of {', '.join(info.holders)}")
        return self._store.restore(info, homes)

    def _read_like(self, refs: Iterable[api.DataRef], training: Mapping[str, ReadOptions]) -> None:
        for ref in refs:
            given = self._given.get((ref.holder, ref.dataset))
            if given is not None and ref.holder in training:
                datasets = self._homes[ref.holder].datasets
                options = replace(training[ref.holder], **given)
                datasets.add(ref.dataset, datasets.get(ref.dataset).path, options, replace=True)

    def _execute(self, spec: api.JobSpec) -> Result:
        try:
            result = self.connection.run(spec) if self.connection else self._execute_alone(spec)
        except NodeError:
            if self.nodes:
                self.nodes.check()  # If a process has died, that is the clearer error.
            raise
        except InputError as error:
            # The user gave a frame, and has never heard of the file that it was saved in.
            frame_file = re.escape(f"{self._folder}{os.sep}") + r"(\S+)-table-\d+\.parquet"
            raise InputError(re.sub(frame_file, r"\1's frame", str(error))) from None
        from colonnade.tables import original_ids

        # Give the rows their IDs as the first holder's frame has them, so that they join back.
        ref = (task_of(spec).read(spec).get("query") or spec.data)[0]
        if (ref.holder, ref.dataset) not in self._saved_frames or result.rows.is_empty():
            return result
        dataset = self._homes[ref.holder].datasets.get(ref.dataset)
        return replace(result, rows=original_ids(result.rows, dataset.path, dataset.options))

    def _execute_alone(self, spec: api.JobSpec) -> Result:
        from colonnade.jobs.roles.leader import Outcome, lead, solo_link

        home = self._homes[self.holders[0]]
        job = api.Job(id=new_id(), spec=spec, state=api.Job.STATE_SUCCEEDED)

        def keep(outcome: Outcome) -> None:
            if spec.HasField("cluster"):  # A classifier may take its labels from this job.
                home.jobs.put_result(job, outcome.summary, outcome.rows)

        with progress_bar(self.progress) as show:
            outcome = lead(solo_link(), home, job.id, spec, job.client, show, keep=keep)
        return Result(job.id, spec, outcome.summary, name_columns(outcome.rows, outcome.summary))

    def _close(self) -> None:
        self._stop()
