"""Prints the file for `flow provider register`.

FATE-Flow 2.2 fails to list third-party components by itself, so this names them to it.
"""

import json
import sys
from importlib.metadata import distribution

from colonnade.fate.components import colonnade_kmeans, colonnade_kmedoids, colonnade_knn


def main() -> None:
    pyfate = distribution("pyfate")
    provider = {
        "name": "fate",  # FATE-Flow runs components under no other name.
        "device": "local",
        "version": pyfate.version,
        "metadata": {"path": str(pyfate.locate_file("")), "venv": sys.executable},
        "components_description": {
            component.name: component.dict().dict()["component"]
            for component in (colonnade_kmeans, colonnade_kmedoids, colonnade_knn)
        },
    }
    print(json.dumps(provider, indent=2))


if __name__ == "__main__":
    main()
