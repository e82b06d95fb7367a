#!/bin/bash
# Builds the operator's image and the CPU trainer's side by side. An image whose sources have not changed is kept.
set -euo pipefail
source "$(dirname "$0")/common.sh"

"$HERE/build-image.sh" operator &
status=0
"$HERE/build-image.sh" trainer-cpu || status=$?
wait $!
exit $status
