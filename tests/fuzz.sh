#!/bin/sh
# Runs every fuzz target in the repository, one after another.
#
#   tests/fuzz.sh [DURATION [PATTERN]]
#
# Each runs for DURATION (default: 3m). PATTERN picks targets by name. Go saves an input that fails
# in the package's testdata/fuzz, where it becomes an ordinary test: commit it with the fix.
set -eu
cd "$(dirname "$0")/.."
duration=${1:-3m}
pattern=${2:-.}

count=0
failed=
for folder in $(go list -f '{{.Dir}}' ./... | sed "s|^$(go list -m -f '{{.Dir}}')|.|"); do
	for target in $(find "$folder" -maxdepth 1 -name '*_test.go' -exec sed -n 's/^func \(Fuzz[A-Za-z0-9_]*\)(.*/\1/p' {} + | grep -E -e "$pattern"); do
		count=$((count + 1))
		# By default Go may spend a whole minute shrinking each input that reaches new code.
		if output=$(go test -run '^$' -fuzz "^$target\$" -fuzztime "$duration" -fuzzminimizetime 100x "$folder" 2>&1); then
			echo "ok   $folder $target: $(printf '%s\n' "$output" | grep '^fuzz: elapsed' | tail -n 1 | cut -c 7-)"
		else
			printf 'FAIL %s %s\n%s\n' "$folder" "$target" "$output"
			failed="$failed $target"
		fi
	done
done

if [ "$count" -eq 0 ]; then
	echo "no fuzz target matches $pattern" >&2
	exit 2
elif [ -n "$failed" ]; then
	echo "failed:$failed" >&2
	exit 1
fi
echo "$count targets ran for $duration each, and none failed"
