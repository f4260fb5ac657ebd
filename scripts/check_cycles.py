"""Fail if files of the named packages import each other in a cycle.

Imports for types and imports inside functions count. import-linter's own check for cycles compares
only siblings, so it would miss one that passes through a package's `__init__.py`.
"""

import sys
from graphlib import CycleError, TopologicalSorter

import grimp

graph = grimp.build_graph(*sys.argv[1:], cache_dir=None)
imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
try:
    TopologicalSorter(imports).prepare()
except CycleError as error:
    sys.exit(f"Import cycle: {' -> '.join(reversed(error.args[1]))}")
