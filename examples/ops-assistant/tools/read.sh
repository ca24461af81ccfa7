#!/bin/sh
# Prints one of a service's synthetic readings. A real tool would ask your monitoring.
set -eu
. tools/service.sh
cat "data/$service/$1.json"
