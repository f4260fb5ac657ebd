"""The components as tasks of a `fate_client` pipeline."""

from tempfile import NamedTemporaryFile
from typing import Any

from fate_client.pipeline.components.component_base import Component

from colonnade.fate import components
from colonnade_core.errors import InputError


class _Task(Component):  # type: ignore[misc]
    component: Any

    def __init__(
        self, name: str, /, runtime_parties: dict[str, Any] | None = None, **arguments: Any
    ) -> None:
        """`arguments` are the component's input artifacts and parameters."""
        self._process_init_inputs(arguments)
        # fate_client reads a component's description only from a file.
        with NamedTemporaryFile("w", suffix=".yaml") as description:
            self.component.dump_yaml(description)
            description.flush()
            self.yaml_define_path = description.name
            super().__init__()
        self._name, self.runtime_parties = name, runtime_parties
        spec = self.component_spec
        known = [*spec.input_artifacts.data, *spec.input_artifacts.model, *spec.parameters]
        for key, value in arguments.items():
            if key not in known:
                raise InputError(f"{spec.name} takes no {key!r}. It takes: {', '.join(known)}.")
            setattr(self, key, value)


class ColonnadeKMeans(_Task):
    component = components.colonnade_kmeans


class ColonnadeKMedoids(_Task):
    component = components.colonnade_kmedoids


class ColonnadeKNN(_Task):
    component = components.colonnade_knn
