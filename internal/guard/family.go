package guard

import "syscall"

// member is one row of the system's process table.
type member struct {
	pid, parent, group int
}

// family lists the living descendants of ancestor, and the members of a process group with theirs.
func family(ancestor, group int) []member {
	children := map[int][]member{}
	var found []member
	for _, process := range livingProcesses() {
		if process.parent == ancestor || process.group == group {
			found = append(found, process)
		} else {
			children[process.parent] = append(children[process.parent], process)
		}
	}
	for i := 0; i < len(found); i++ {
		found = append(found, children[found[i].pid]...)
	}
	return found
}

// signalAll signals each of the family once. Errors mean that a process has just gone.
func signalAll(ancestor, group int, signal syscall.Signal) {
	// The list comes first, since the signal makes orphans, which macOS no longer traces to us.
	members := family(ancestor, group)
	_ = syscall.Kill(-group, signal)
	for _, process := range members {
		if process.group != group {
			_ = syscall.Kill(process.pid, signal)
		}
	}
}
