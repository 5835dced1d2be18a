# shellcheck shell=bash
# run-scenario.sh FILE VERSION WORKSPACE: runs one scenario, which fails at its first failed command.
set -Eeuo pipefail
shopt -s inherit_errexit
trap 'echo "${BASH_SOURCE[0]##*/}:$LINENO: failed: $BASH_COMMAND" >&2' ERR
umask 022

source "${0%/*}/scenario.sh"
source "${0%/*}/server.sh"
source "${0%/*}/mount.sh"
source "${0%/*}/clients.sh"
source "${0%/*}/restarts.sh"
source "${0%/*}/writer.sh"
version=$2
enter_workspace "$3"
source "$1"
cd "$work"
scenario
