# What the other scripts share. Written for bash 3.2, which is what macOS has.
set -euo pipefail

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
venv=$root/.venv
tools=$root/.tools

say() { echo "$*" >&2; }
die() { say "$*"; exit 1; }
has() { command -v "$1" >/dev/null; }
is_root() { [[ $(id -u) == 0 ]]; }

# Runs each argument as a command, all at once, and fails if any of them did.
in_parallel() {
    local command pid pids=() status=0
    for command in "$@"; do
        $command &
        pids+=($!)
    done
    for pid in "${pids[@]}"; do wait "$pid" || status=$?; done
    return $status
}

# Prints the command's output only if it fails.
quietly() {
    local output
    output=$("$@" 2>&1) || die "$output"
}

can_use_apt() {
    has apt-get || return 1
    is_root && return
    has sudo && { sudo -n true 2>/dev/null || { [[ -t 0 ]] && sudo -v; }; }
}

apt_install() {
    local apt=(env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300)
    is_root || apt=(sudo "${apt[@]}")
    say "Installing with apt: $*"
    "${apt[@]}" update >&2 || true # One unreachable source should not stop an install from the others.
    quietly "${apt[@]}" install -y --no-install-recommends "$@"
}

conda_program() { command -v micromamba || command -v mamba || command -v conda; }

conda_install() {
    local prefix=$1 action=create conda
    shift
    conda=$(conda_program) || die "Install micromamba, mamba or conda, and run this again. It is needed for: $*"
    [[ -d $prefix/conda-meta ]] && action=install
    say "Installing from conda-forge: $*"
    quietly "$conda" $action -y -p "$prefix" --override-channels -c conda-forge "$@"
}

find_python() {
    local name
    for name in python3 python3.14 python3.13 python3.12 python3.11 python; do
        "$name" -c 'import sys; assert sys.version_info >= (3, 11); print(sys.executable)' 2>/dev/null && return
    done
    die "Gatepost needs Python 3.11 or later. Install it, and run this again."
}

# Makes the virtual environment if need be, and installs into it: with uv if there is one, since it is quicker.
pip_install() {
    local folder=$1 python=$1/bin/python
    shift
    [[ -x $python ]] || python=$(find_python)
    if has uv; then
        [[ -x $folder/bin/python ]] || quietly uv venv --allow-existing -p "$python" "$folder"
        quietly uv pip install --compile-bytecode -p "$folder/bin/python" "$@"
        return
    fi
    if ! "$python" -c 'import ensurepip' 2>/dev/null; then
        can_use_apt || die "This Python cannot make virtual environments. Install python3-venv or uv, and run this again."
        apt_install python3-venv
    fi
    [[ -x $folder/bin/pip ]] || quietly "$python" -m venv "$folder"
    quietly "$folder/bin/python" -m pip install "$@"
}

# Installs the checkout into .venv, with extras such as "[dev]". Does nothing if that has been done already.
install_gatepost() {
    local extras=${1:-} wanted stamp=$venv/installed${1:+-with-extras}
    wanted=$(echo "$root$extras" | cat - "$root/pyproject.toml" "$root/constraints.txt" | cksum)
    if [[ ! -x $venv/bin/python || $(cat "$stamp" 2>/dev/null) != "$wanted" ]]; then
        say "Installing Gatepost into .venv"
        # Relative paths, because uv splits the name of a constraints file at spaces.
        (cd "$root" && pip_install "$venv" -c constraints.txt -e ".$extras")
        echo "$wanted" >"$stamp"
    fi
    # Where PYTHONDONTWRITEBYTECODE is set, every command would compile the checkout again.
    "$venv/bin/python" -m compileall -q "$root/app" >/dev/null || true
    PATH=$venv/bin:$PATH
}

has_postgres() {
    "$venv/bin/python" -c 'from app.server.private_postgres import find_binaries; find_binaries()' 2>/dev/null
}

install_postgres() {
    has_postgres && return
    if can_use_apt; then
        apt_install postgresql
    elif has brew && ! is_root; then
        brew install postgresql@17 >&2
    elif conda_program >/dev/null; then
        # For root, PostgreSQL runs as another user, who may be unable to enter the checkout.
        local prefix=$tools/postgres
        is_root && prefix=/opt/gatepost-postgres
        conda_install "$prefix" postgresql
        ln -sf "$prefix/bin/initdb" "$venv/bin/initdb" # Gatepost finds the other programs beside its target.
    fi
    has_postgres || die "PostgreSQL is not installed, and installing it takes apt with sudo, Homebrew or conda.
Install PostgreSQL 14 or later, put the folder that holds initdb on PATH, and run this again."
}
