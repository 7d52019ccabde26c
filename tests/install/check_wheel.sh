#!/usr/bin/env bash
# Installs the product outside the checkout, and uses it there as a new user would: first in an empty environment,
# and then in one with Google Colab's old packages.
#   tests/install/check_wheel.sh                    a wheel, built from this checkout
#   tests/install/check_wheel.sh git+file://$PWD    anything else that pip installs
# PYTHON names the interpreter. Without it, Colab's packages get Python 3.12 if there is one.
set -euo pipefail
checkout=$(cd "$(dirname "$0")/../.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
unset PYTHONPATH PYTHONDONTWRITEBYTECODE
export PIP_DISABLE_PIP_VERSION_CHECK=1 OPENBLAS_NUM_THREADS=1

install() { pip install --quiet --no-compile "$@"; } # most modules are never imported

"${PYTHON:-python3}" -m venv empty
PYENV_VERSION=${PYENV_VERSION:-3.12} "${PYTHON:-python3.12}" -m venv colab || "${PYTHON:-python3}" -m venv colab
outside=$PATH
export PATH="$work/empty/bin:$outside"

if (($#)); then
  source=$1
else
  pip wheel --quiet --no-deps --wheel-dir dist "$checkout"
  source=$(echo dist/*.whl)
fi

echo "== the main job, with no extras, on $(python --version)"
install "$source"
cp "$checkout/tests/install/main_job.py" .
python main_job.py

echo "== the doctor"
tilefuse doctor | tee doctor.txt
test "$(grep -cE '^(numpy|cpu|cuda-sim) +works' doctor.txt)" = 3
grep -qE '^cuda +missing .*CuPy' doctor.txt

echo "== highlighting, completion and a widget, in JupyterLab"
install jupyterlab pytest playwright
cp "$checkout"/tests/{support.py,lab_support.py,magics/test_editing.py,magics/test_colab.py} .
pytest --quiet -o markers=slow test_editing.py

export PATH="$work/colab/bin:$outside"
echo "== installing replaces none of Colab's packages, on $(python --version)"
install --requirement "$checkout/tests/install/colab.txt"
pip freeze --all >colab.txt
install "$source"
if pip freeze --all | grep --invert-match --line-regexp --fixed-strings --file - colab.txt; then
  echo "Those were replaced." >&2
  exit 1
fi

echo "== the doctor, with Colab's packages"
tilefuse doctor | tee doctor.txt
test "$(grep -cE '^(numpy|cpu|cuda-sim) +works' doctor.txt)" = 3
if grep 'pip install' doctor.txt; then exit 1; fi

echo "== widgets, completion, errors and marks, under a mock of Colab"
install --constraint colab.txt nbval
pytest --quiet -o markers=slow test_colab.py

echo "== the course, with Colab's packages"
tilefuse course course --solutions
test -f course/docs/teaching.md -a -f course/docs/images/explorer.png
cp "$checkout/notebooks/conftest.py" course # says what nbval compares
pytest --quiet -o markers=slow --nbval --nbval-current-env course
