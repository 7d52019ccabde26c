#!/usr/bin/env bash
# Installs the product into an empty environment outside the checkout, and uses it there as a new user would.
#   tests/install/check_wheel.sh                    a wheel, built from this checkout
#   tests/install/check_wheel.sh git+file://$PWD    anything else that pip installs
# PYTHON names the interpreter.
set -euo pipefail
checkout=$(cd "$(dirname "$0")/../.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
"${PYTHON:-python3}" -m venv "$work/env"
cd "$work"
unset PYTHONPATH
export PATH="$work/env/bin:$PATH" PIP_DISABLE_PIP_VERSION_CHECK=1

if (($#)); then
  source=$1
else
  pip wheel --quiet --no-deps --wheel-dir dist "$checkout"
  source=$(echo dist/*.whl)
fi

echo "== the main job, with no extras, on $(python --version)"
pip install --quiet "$source"
cp "$checkout/tests/install/main_job.py" .
python main_job.py

echo "== the doctor"
tilefuse doctor | tee doctor.txt
test "$(grep -cE '^(numpy|cpu|cuda-sim) +works' doctor.txt)" = 3
grep -qE '^cuda +missing .*CuPy' doctor.txt

echo "== highlighting, completion and a widget, in JupyterLab"
pip install --quiet jupyterlab nbval playwright
cp "$checkout"/tests/{support.py,lab_support.py,magics/test_editing.py} .
pytest --quiet -o markers=slow test_editing.py

echo "== the course"
tilefuse course course --solutions
test -f course/docs/teaching.md -a -f course/docs/images/explorer.png
cp "$checkout/notebooks/conftest.py" course # says what nbval compares
pytest --quiet --nbval --nbval-current-env course
