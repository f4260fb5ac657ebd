# /// script
# requires-python = "==3.11.*"
# dependencies = ["numpy==1.26.4", "spu==0.9.5"]
# ///
"""Time SecretFlow SPU's RR22 PSI on two CSV files with an `id` column; print one JSON line.

Both parties are threads of this process on in-memory links, and imports are left out. As after
`colonnade align`, both learn the intersection, in one order.
"""

import json
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from spu import libspu, psi


def intersect(rank: int, links: libspu.link.Desc, source: str, folder: Path) -> int:
    config = psi.PsiExecuteConfig(
        protocol_conf=psi.PsiProtocolConfig(
            protocol=psi.PsiProtocol.PROTOCOL_RR22, broadcast_result=True
        ),
        input_params=psi.InputParams(path=source, selected_keys=["id"], keys_unique=True),
        output_params=psi.OutputParams(path=str(folder / f"matched{rank}.csv")),
    )
    return psi.psi_execute(config, libspu.link.create_mem(links, rank)).intersection_count


def main() -> None:
    sources = sys.argv[1:]
    with tempfile.TemporaryDirectory() as name, ThreadPoolExecutor(2) as pool:
        folder = Path(name)
        options = libspu.logging.LogOptions()
        options.enable_console_logger = False
        options.system_log_path = str(folder / "spu.log")
        libspu.logging.setup_logging(options)
        links = libspu.link.Desc()
        for rank in range(2):
            links.add_party(f"party{rank}", f"thread{rank}")
        start = time.perf_counter()
        matched, _ = pool.map(lambda rank: intersect(rank, links, sources[rank], folder), range(2))
        seconds = time.perf_counter() - start
    print(json.dumps({"seconds": seconds, "matched": matched}))


if __name__ == "__main__":
    main()
