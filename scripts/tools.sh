# shellcheck shell=bash
# Sourced by the scripts beside it: finds tools and installs those that are missing, from PyPI into
# .tools/ or else with the system's package manager. All chatter goes to stderr.

root=$(CDPATH='' cd -- "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
tools=$root/.tools

say() { printf '%s: %s\n' "${0##*/}" "$*" >&2; }

die() {
  say "$@"
  exit 1
}

have() { command -v "$1" >/dev/null; }

# Puts what was installed from PyPI on PATH, without the environment's own python.
use_tools() { PATH=$tools/bin:$PATH; }

apt_install() {
  local as_root=()
  ((EUID == 0)) || as_root=(sudo)
  say "installing $*"
  have apt-get || return
  [[ -n ${has_package_lists:-} ]] || "${as_root[@]}" apt-get -qq update >&2 || true
  has_package_lists=true
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get -qq install --no-install-recommends "$@" >&2
}

run_pip() {
  local venv=$tools/venv
  if ! "$venv/bin/python" -m pip --version &>/dev/null; then
    python3 -m venv --clear "$venv" &>/dev/null ||
      { apt_install python3-venv && python3 -m venv --clear "$venv" >&2; } || return 1
  fi
  "$venv/bin/python" -m pip --quiet --disable-pip-version-check "$@" >&2
}

# from_pypi COMMAND REQUIREMENT
from_pypi() {
  say "installing $2 into $tools"
  run_pip install --no-compile "$2" || die "cannot install $2; install $1 and try again"
  mkdir -p "$tools/bin"
  ln -sf "../venv/bin/$1" "$tools/bin/$1"
  hash -r
}

need_build_tools() {
  use_tools
  have python3 || apt_install python3 python3-venv || die "Python 3 is needed"
  have "${CC:-cc}" || [[ -n ${CC:-} ]] || apt_install gcc libc6-dev || die "a C compiler is needed"
  [[ $(meson --version 2>/dev/null) == [1-9]* ]] || from_pypi meson 'meson>=1.0'
  have ninja || from_pypi ninja ninja
}

need_criterion() {
  pkg-config --exists criterion 2>/dev/null || apt_install pkg-config libcriterion-dev ||
    die "Criterion is needed: https://github.com/Snaipe/Criterion"
}

# Puts Python packages into the environment in .tools/, unless it can import them all.
# need_modules MODULE[,MODULE...] PIP ARGUMENT...
need_modules() {
  "$tools/venv/bin/python" -c "import $1" 2>/dev/null && return
  say "installing ${*:2} into $tools"
  run_pip install --no-compile "${@:2}" || die "cannot install ${*:2}"
}

need_pytest() {
  need_modules ijson,numpy,plotly,pytest_timeout,xdist -r "$root/python/requirements.txt" \
    'pytest>=9' pytest-timeout 'pytest-xdist>=3.2'
  [[ -x $tools/bin/pytest ]] || from_pypi pytest 'pytest>=9'
}

has_libfuzzer() {
  have clang && compgen -G "$(clang -print-resource-dir)/lib/*/libclang_rt.fuzzer*.a" >/dev/null
}

need_fuzzers() {
  has_libfuzzer || apt_install clang libclang-rt-dev || die "Clang with libFuzzer is needed"
  need_modules atheris atheris
}

# Layout and findings change between LLVM releases, so the major version is fixed.
need_llvm_tool() {
  [[ $("$1" --version 2>/dev/null) == *'version 14.'* ]] || from_pypi "$1" "$1==14.0.6"
}

# configure FOLDER [MESON OPTION...] is quiet unless it fails.
configure() {
  local folder=$1 output again=()
  shift
  [[ ! -f $folder/build.ninja ]] || again=(--reconfigure)
  if ! output=$(meson setup "${again[@]}" "$@" "$folder" "$root" 2>&1); then
    printf '%s\n' "$output" >&2
    return 1
  fi
}

# compile FOLDER [NINJA TARGET...] shows progress on a terminal, and otherwise only problems.
compile() {
  if [[ -t 2 ]]; then
    ninja -C "$@" >&2
  else
    NINJA_STATUS='[step] ' ninja -C "$@" | sed '/^\[step\] /d; /^ninja: \(Entering\|no work\)/d' >&2
  fi
}
