#!/bin/sh
# The data, the secret and the user that owns them stay, even on a purge: this may be the last copy.
set -e
if [ -d /run/systemd/system ]; then
	systemctl daemon-reload
fi
