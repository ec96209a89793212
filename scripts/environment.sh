# Sourced by the other scripts. `prepare TARGET` installs a pip target into .venv (or $VENV), unless it is there already.
cd "$(dirname "${BASH_SOURCE[0]}")/.."
VENV=${VENV:-$PWD/.venv}

find_python() {
  for python in ${PYTHON:-python3 python3.14 python3.13 python3.12 python3.11}; do
    if "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
      echo "$python"
      return
    fi
  done
  echo "nvfpy needs Python 3.11 or newer. Install it, or set PYTHON to its path." >&2
  return 1
}

prepare() {
  local python stamp="$VENV/nvfpy-installed-${1//[^a-z]/}"
  if [ ! -x "$VENV/bin/pip" ]; then
    python=$(find_python)
    "$python" -m venv "$VENV"
  fi
  if ! cmp -s pyproject.toml "$stamp"; then
    echo "Installing nvfpy and what it needs into $VENV ..." >&2
    "$VENV/bin/python" -m pip install --quiet --disable-pip-version-check --editable "$1"
    cp pyproject.toml "$stamp"
  fi
}
