package memfs

import (
	"bytes"
	"errors"
	"maps"
	"math/rand/v2"
	"slices"
)

const unlimited = 1 << 50

// ErrCrashed is what every operation gives from the one chosen by CrashAt until Crash or Restart.
var ErrCrashed = errors.New("the machine has crashed")

// step counts an operation that changes something, and gives its fault if it has one.
func (d *Disk) step() error {
	if d.down {
		return ErrCrashed
	}
	if d.operations++; d.operations != d.faultAt {
		return nil
	}
	d.down = errors.Is(d.fault, ErrCrashed)
	return d.fault
}

// Operations counts the creations, removals, allocations, writes, syncs and saves so far.
func (d *Disk) Operations() int {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	return d.operations
}

// BytesRead counts the bytes that were read from files.
func (d *Disk) BytesRead() int64 {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	return d.bytesRead
}

// FailAt makes the nth operation from now, counted from 1, give err. Its change is left unsynced.
// Zero calls off a fault that has not come yet, as do Crash and Restart.
func (d *Disk) FailAt(nth int, err error) {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	d.faultAt, d.fault = d.operations+nth, err
}

// CrashAt stops the disk in the middle of the nth operation from now. Call Crash or Restart after it.
func (d *Disk) CrashAt(nth int) { d.FailAt(nth, ErrCrashed) }

// SetCapacity limits the size of all files together. Zero lifts the limit.
func (d *Disk) SetCapacity(size int64) {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	if d.capacity = size; size == 0 {
		d.capacity = unlimited
	}
}

// Restart is the death of the process alone: open files end, and what is unsynced stays so.
func (d *Disk) Restart() {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	d.restart()
}

func (d *Disk) restart() { d.generation, d.down, d.faultAt = d.generation+1, false, 0 }

// Crash cuts the power. Each unsynced change to the directory is kept or lost on its own, and each
// sector of an unsynced write is kept, lost or filled with noise. The store must be opened anew.
func (d *Disk) Crash(random *rand.Rand) {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	d.restart()
	if random.IntN(2) == 0 {
		d.value = d.savedValue
	}
	d.savedValue = d.value
	either := maps.Clone(d.durable)
	maps.Copy(either, d.files)
	for _, name := range slices.Sorted(maps.Keys(either)) {
		survivor := d.files[name]
		if survivor != d.durable[name] && random.IntN(2) == 0 {
			survivor = d.durable[name]
		}
		if survivor == nil {
			delete(d.files, name)
			continue
		}
		survivor.crash(random)
		d.files[name] = survivor
	}
	d.durable = maps.Clone(d.files)
}

func (c *content) crash(random *rand.Rand) {
	if len(c.unsynced) == 0 && c.syncedSize == len(c.data) {
		return
	}
	lossPercent := []int{0, 10, 50, 100}[random.IntN(4)]
	noisy := random.IntN(2) == 0
	for _, w := range slices.Backward(c.unsynced) {
		for start := w.offset; start < w.offset+len(w.before); {
			sector := start - start%SectorSize
			end := min(sector+SectorSize, w.offset+len(w.before))
			if random.IntN(100) < lossPercent {
				copy(c.data[start:end], w.before[start-w.offset:])
				if noisy && random.IntN(4) == 0 { // the whole sector, also what was synced in it before
					for i := sector; i < min(sector+SectorSize, len(c.data)); i++ {
						c.data[i] = byte(random.Uint32())
					}
				}
			}
			start = end
		}
	}
	if random.IntN(100) < lossPercent {
		c.data = c.data[:c.syncedSize+random.IntN(len(c.data)-c.syncedSize+1)]
	}
	c.settle()
}

// ReadFile gives a copy of a file, or nil.
func (d *Disk) ReadFile(name string) []byte {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	if d.files[name] == nil {
		return nil
	}
	return bytes.Clone(d.files[name].data)
}

// WriteFile durably replaces what a file holds, behind the store's back.
func (d *Disk) WriteFile(name string, data []byte) {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	if d.files[name] == nil {
		d.files[name] = &content{}
	}
	d.files[name].data = bytes.Clone(data)
	d.files[name].settle()
	d.durable[name] = d.files[name]
}

// FlipBit flips one bit of a file.
func (d *Disk) FlipBit(name string, bit int) {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	d.files[name].data[bit/8] ^= 1 << (bit % 8)
}

// Clone gives an independent disk in the same state, unsynced changes included, with no fault set.
func (d *Disk) Clone() *Disk {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	twin := New()
	twin.value, twin.savedValue, twin.capacity = d.value, d.savedValue, d.capacity
	copies := map[*content]*content{}
	copyInto := func(target, source map[string]*content) {
		for name, c := range source {
			if copies[c] == nil {
				copies[c] = &content{bytes.Clone(c.data), c.syncedSize, slices.Clone(c.unsynced)}
			}
			target[name] = copies[c]
		}
	}
	copyInto(twin.files, d.files)
	copyInto(twin.durable, d.durable)
	return twin
}
