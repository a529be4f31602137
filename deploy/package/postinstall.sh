#!/bin/sh
# Starts and restarts nothing: a new node has no secret yet, and an upgrade goes one node at a time.
set -e
systemd-sysusers raftsidecar.conf
if [ -d /run/systemd/system ]; then
	systemctl daemon-reload
fi
