#!/usr/bin/env bash
# Checks that a wheel is small, installs into an empty environment, and needs none of the build's libraries.
set -euo pipefail
wheel=$(realpath "$1")

bytes=$(stat --format=%s "$wheel")
echo "$wheel: $bytes bytes"
((bytes <= 10000000)) || { echo "The wheel is larger than 10 MB." >&2; exit 1; }

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
python -m venv "$scratch"
"$scratch/bin/pip" install --quiet "$wheel"
"$scratch/bin/sorus" --version
"$scratch/bin/python" -I - <<'PYTHON'
import re
from pathlib import Path

import sorus

x = sorus.ones(2, 3, requires_grad=True)
(x @ x.T).sum().backward()
assert x.grad.tolist() == [[4.0] * 3] * 2
loaded = set(re.findall(r"/\S*/lib(?:hwy|fmt)\.so\S*", Path("/proc/self/maps").read_text()))
folders = {Path(library).parent for library in loaded}
assert folders <= {Path(sorus.__file__).resolve().parent / "lib"}, loaded
print("The wheel works on its own.")
PYTHON
