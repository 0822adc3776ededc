#!/usr/bin/env bash
# Creates .venv, in which `import sorus` finds this tree, with CMake and Ninja if the system's are missing or too old.
set -euo pipefail
cd "$(dirname "$0")/.."

at_least() {
  local found
  found=$("$1" --version 2>/dev/null | grep -oE '[0-9]+\.[0-9]+' | head -n 1) || return 1
  printf '%s\n' "$2" "$found" | sort --version-sort --check=quiet
}

"${PYTHON:-python3}" -m venv .venv
echo "$PWD/python" >"$(.venv/bin/python -c 'import sysconfig; print(sysconfig.get_path("purelib"))')/sorus.pth"
at_least cmake 3.24 || .venv/bin/pip install --quiet 'cmake>=3.24'
at_least ninja 1.10 || .venv/bin/pip install --quiet ninja
