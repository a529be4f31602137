package cluster

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
)

// ExitDamaged is the exit code of a daemon that has found its data damaged.
const ExitDamaged = 65

// FlipBit flips one bit in a stopped node's data, in a file that matches the pattern, and gives the
// file's name. It spares the zero bytes, which are mostly unused room. With nothing to flip, the
// error is os.ErrNotExist.
func (n *Node) FlipBit(random *rand.Rand, pattern string) (string, error) {
	paths, _ := filepath.Glob(filepath.Join(n.DataDir, pattern))
	for _, nth := range random.Perm(len(paths)) {
		data, err := os.ReadFile(paths[nth])
		if err != nil {
			return "", err
		}
		var used []int
		for offset, value := range data {
			if value != 0 {
				used = append(used, offset)
			}
		}
		if len(used) > 0 {
			data[used[random.IntN(len(used))]] ^= 1 << random.IntN(8)
			return filepath.Base(paths[nth]), os.WriteFile(paths[nth], data, 0o600)
		}
	}
	return "", fmt.Errorf("%s of %s: %w", pattern, n.Name, os.ErrNotExist)
}
