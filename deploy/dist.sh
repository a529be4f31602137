#!/usr/bin/env bash
# Builds the release files into dist/. Run it from the repository's root.
#
#   TARGETS  platforms; default "linux/amd64 linux/arm64 darwin/amd64 darwin/arm64"
#   SDKS     SDK packages; default "python node", and empty for none
#   VERSION  such as 1.2.0; default from the latest tag vX.Y.Z
#   DIST     where the daemon's files go; default dist
set -euo pipefail
umask 022

targets=${TARGETS:-linux/amd64 linux/arm64 darwin/amd64 darwin/arm64}
sdks=${SDKS-python node}
dist=${DIST:-dist}
nfpm=.tools/bin/nfpm

fail() {
	echo "dist.sh: $*" >&2
	exit 1
}

# Past a tag, the count of commits makes each build sort above the one before for apt and dnf.
version_from_git() {
	local tag
	tag=$(git describe --tags --abbrev=0 --match 'v[0-9]*' 2>/dev/null) || tag=
	if [[ -n $tag && $(git rev-list --count "$tag..HEAD") == 0 ]]; then
		echo "$tag"
	else
		echo "${tag:-0.0.0}+$(git rev-list --count "${tag:+$tag..}HEAD").g$(git rev-parse --short HEAD)"
	fi
}

build() {
	CGO_ENABLED=0 GOOS=$1 GOARCH=$2 go build -trimpath -ldflags "-s -w -X main.version=$VERSION" \
		-o "$STAGE/raftsidecar" ./cmd/raftsidecar
}

[[ -f deploy/dist.sh ]] || fail "run it from the repository's root"
VERSION=${VERSION:-$(version_from_git)}
VERSION=${VERSION#v}
[[ $VERSION =~ ^[0-9]+\.[0-9]+\.[0-9]+([-+][0-9A-Za-z.+-]+)?$ ]] ||
	fail "\"$VERSION\" is not a version; set VERSION to one such as 1.2.0"
STAGE=$(mktemp -d)
trap 'rm -rf "$STAGE"' EXIT
export VERSION STAGE

# An earlier build's files would match the same patterns in an install command.
mkdir -p "$dist" "$STAGE/completions"
rm -f "$dist"/raftsidecar[-_]*.{tar.gz,deb,rpm,whl,tgz} "$dist/SHA256SUMS"

build "$(go env GOHOSTOS)" "$(go env GOHOSTARCH)"
for shell in bash zsh fish; do
	"$STAGE/raftsidecar" completion "$shell" >"$STAGE/completions/raftsidecar.$shell"
done
cp config.example.toml "$STAGE"

for target in $targets; do
	os=${target%/*} arch=${target#*/}
	echo "building $VERSION for $target"
	build "$os" "$arch"
	tar -czf "$dist/raftsidecar_${VERSION}_${os}_$arch.tar.gz" -C "$STAGE" raftsidecar completions config.example.toml
	[[ $os == linux ]] || continue
	[[ -x $nfpm ]] || GOBIN=$PWD/.tools/bin go install github.com/goreleaser/nfpm/v2/cmd/nfpm@v2.48.0
	for packager in deb rpm; do
		ARCH=$arch "$nfpm" package --config deploy/package/nfpm.yaml --packager "$packager" --target "$dist"
	done
done

for sdk in $sdks; do
	make -C "sdk/$sdk" dist
done

cd "$dist"
shasum -a 256 raftsidecar[-_]* >SHA256SUMS
cat SHA256SUMS
