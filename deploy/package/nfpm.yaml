# deploy/dist.sh runs this from the repository's root, and sets the variables.
name: raftsidecar
arch: ${ARCH}
version: ${VERSION}
section: database
maintainer: The raftsidecar project
description: |-
  Replicated log for apps in any language
  A daemon that runs beside each copy of an app, orders the app's commands
  with Raft, and pushes them to every copy over a Unix socket.
depends: [systemd]
umask: 0o022

contents:
  - {src: "${STAGE}/raftsidecar", dst: /usr/bin/raftsidecar, expand: true, file_info: {mode: 0o755}}
  - {src: deploy/package/raftsidecar.toml, dst: /etc/raftsidecar/raftsidecar.toml, type: "config|noreplace", file_info: {mode: 0o644}}
  - {src: deploy/systemd/raftsidecar*, dst: /usr/lib/systemd/system/, file_info: {mode: 0o644}}
  - {src: deploy/systemd/sysusers.conf, dst: /usr/lib/sysusers.d/raftsidecar.conf, file_info: {mode: 0o644}}
  - {src: "${STAGE}/completions/raftsidecar.bash", dst: /usr/share/bash-completion/completions/raftsidecar, expand: true}
  - {src: "${STAGE}/completions/raftsidecar.fish", dst: /usr/share/fish/vendor_completions.d/raftsidecar.fish, expand: true}
  - {src: "${STAGE}/completions/raftsidecar.zsh", dst: /usr/share/zsh/vendor-completions/_raftsidecar, expand: true, packager: deb}
  - {src: "${STAGE}/completions/raftsidecar.zsh", dst: /usr/share/zsh/site-functions/_raftsidecar, expand: true, packager: rpm}
  - {src: docs/*.md, dst: /usr/share/doc/raftsidecar/, file_info: {mode: 0o644}}
  - {src: config.example.toml, dst: /usr/share/doc/raftsidecar/config.example.toml, file_info: {mode: 0o644}}
  - {src: deploy/systemd/myapp.service, dst: /usr/share/raftsidecar/myapp.service, file_info: {mode: 0o644}}
  - {src: deploy/prometheus/alerts.yml, dst: /usr/share/raftsidecar/alerts.yml, file_info: {mode: 0o644}}

scripts:
  postinstall: deploy/package/postinstall.sh
  preremove: deploy/package/preremove.sh
  postremove: deploy/package/postremove.sh
