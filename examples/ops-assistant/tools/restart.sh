#!/bin/sh
# Stands in for a restart: it only adds a line to restarts.log.
set -eu
. tools/service.sh
echo "$(date -u +%Y-%m-%dT%H:%M:%SZ) restarted $service" >> restarts.log
echo "restarted $service (simulated: see restarts.log)"
