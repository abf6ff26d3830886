#!/usr/bin/env bash
# Installs skysift as users do, into fresh environments outside the checkout, and runs the README's commands
# on a real download.
#
#   scripts/check_install.sh wheel|git|lowest PYTHON DATA_DIRECTORY
#
# wheel: a wheel built here, used from a read-only install with no home directory (this needs root).
# git: `pip install git+file://…` of the last commit. lowest: the oldest dependencies that are declared, on
# which the tests are run too. It needs uv on the PATH.
set -euo pipefail
root=$(realpath "$(dirname "$0")/..")
download=$(realpath "$3")/catalogues/allwise_viewer.csv
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
"$2" -m venv env
user=()
case $1 in
  wheel)
    uv build --quiet --wheel --out-dir . "$root"
    uv pip install --quiet --python env ./*.whl
    # A read-only view of the environment, seen by this one command only.
    user=(unshare --mount bash -c 'mount --bind -o ro env env && HOME=/proc/none exec "$@"' -)
    ;;
  git) env/bin/pip install --quiet --disable-pip-version-check "git+file://$root" ;;
  lowest)
    uv pip install --quiet --python env --resolution lowest-direct --requirements "$root/pyproject.toml" "$root"
    uv pip install --quiet --python env "dask[distributed]" hypothesis pandas pytest pytest-xdist
    ;;
esac
env/bin/skysift --version
"${user[@]}" env/bin/skysift classify "$download" -o out.fits --json | grep -q '"rows": 7377'
"${user[@]}" env/bin/skysift select out.fits --class quasar --purity 0.95 -o quasars.csv
"${user[@]}" env/bin/skysift report out.fits -o report.html >/dev/null
env/bin/skysift info out.fits --methods | grep @article >/dev/null
if [ "$1" = lowest ]; then
  # Old libraries warn about each other.
  env/bin/pytest -q -n auto --dist loadfile -p no:cacheprovider -o filterwarnings= "$root"
fi
echo "$1 install works on $(env/bin/python --version)"
