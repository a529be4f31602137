#!/bin/sh
# Stops the daemons when the package goes for good: dpkg then says "remove", and rpm says 0.
set -e
case "$1" in
remove | 0) ;;
*) exit 0 ;;
esac
if [ -d /run/systemd/system ]; then
	systemctl stop raftsidecar.socket raftsidecar.service 'raftsidecar@*.service'
fi
systemctl --no-reload disable raftsidecar.socket raftsidecar.service raftsidecar@.service
