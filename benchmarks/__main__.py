"""`python -m benchmarks [topic...]` measures each topic and prints it as a Markdown table."""

import ast
import sys
from importlib import import_module
from pathlib import Path

from benchmarks.rows import print_rows

# These together hold every target for speed.
SPEED = ["kernels", "sockets", "fleet", "server"]


def topics() -> list[str]:
    def measures(path: Path) -> bool:
        return any(getattr(node, "name", None) == "measure" for node in ast.parse(path.read_bytes()).body)

    return sorted(path.stem for path in Path(__file__).parent.glob("*.py") if measures(path))


def main() -> None:
    known, wanted = topics(), [topic for name in sys.argv[1:] for topic in (SPEED if name == "speed" else [name])]
    if unknown := set(wanted) - set(known):
        sys.exit(f"unknown topic {', '.join(unknown)}; the topics are: speed, {', '.join(known)}")
    for topic in wanted or known:
        print(f"\n### {topic}\n\n| Work | Ours | Peer | Target | Met | Limit |\n{'|---' * 6}|", flush=True)
        print_rows(import_module(f"benchmarks.{topic}").measure())


if __name__ == "__main__":
    main()
