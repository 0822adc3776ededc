"""Writes the table at the end of docs/onnx_operators.md from the operators that the library registers."""

from collections import defaultdict
from pathlib import Path

from sorus import _C

PAGE = Path(__file__).resolve().parent.parent / "docs/onnx_operators.md"
MARK = "<!-- scripts/generate_onnx_table.py writes the rest. -->"
OLDEST_OPSET = 11


def generate() -> str:
    """The whole page."""
    oldest: dict[tuple[str, str], int] = {}
    for domain, name, since in _C._onnx_operators():
        oldest[domain, name] = min(since, oldest.get((domain, name), since))
    rows = defaultdict(list)
    for (domain, name), since in sorted(oldest.items()):
        rows[domain, 1 if domain else max(since, OLDEST_OPSET)].append(name)
    lines = [PAGE.read_text().partition(MARK)[0] + MARK, "", "| Domain | From opset | Operators |", "|---|---|---|"]
    for (domain, since), names in sorted(rows.items()):
        lines.append(f"| `{domain or 'ai.onnx'}` | {since} | {', '.join(names)} |")
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    PAGE.write_text(generate())
