package storage

import (
	"encoding/binary"
	"hash/crc32"
	"slices"

	"raftsidecar/consensus/disk"
)

const (
	formatVersion = 1
	catalogMagic  = "RSCSTATE"
	// preambleSize covers the magic, version and checksum with which every version's files begin.
	preambleSize = 16
	checksumSize = 4
)

var (
	le         = binary.LittleEndian
	castagnoli = crc32.MakeTable(crc32.Castagnoli)
)

func checksum(seed uint32, data []byte) uint32 { return crc32.Update(seed, castagnoli, data) }

func preamble(magic string) []byte {
	data := le.AppendUint32([]byte(magic), formatVersion)
	return le.AppendUint32(data, checksum(0, data))
}

// readPreamble gives the version. The checksum tells a later version from a flipped bit.
func readPreamble(data []byte, magic string) (version uint32, ok bool) {
	if len(data) < preambleSize || string(data[:8]) != magic || le.Uint32(data[12:]) != checksum(0, data[:12]) {
		return 0, false
	}
	return le.Uint32(data[8:]), true
}

// catalog is the small state. Its Commit, Last and extents are what was known durable when it was
// saved: the log may have grown since, but is never shorter.
type catalog struct {
	disk.State
	secret  uint64 // random and never shown, so that no command can imitate a frame
	starts  uint64 // how often the directory was opened
	extents []extent
	// loose holds the log's last records while they are too few to fill a sector. They follow the
	// last extent, and every slot or frame that is written next begins with them.
	loose []byte
}

// The field lists are the format: their order and widths are fixed.

func (c *catalog) fields() []any {
	return append([]any{
		(*uint64)(&c.Node), (*uint64)(&c.Cluster), &c.Vote.Term, (*uint64)(&c.Vote.For), &c.secret, &c.starts,
		&c.Floor.Index, &c.Floor.Term, &c.Floor.HighTime, &c.Commit, &c.Snapshot.File,
	}, snapshotFields(&c.Snapshot)...)
}

func snapshotFields(s *disk.Snapshot) []any {
	return []any{&s.Index, &s.Term, &s.HighTime, &s.MetaSize, &s.Size, &s.Checksum}
}

func (e *extent) fields() []any {
	return []any{&e.number, &e.size, &e.salt, &e.start, &e.end, &e.last, &e.closed}
}

func appendFields(data []byte, fields []any) []byte {
	for _, field := range fields {
		data, _ = binary.Append(data, le, field) // fails only for a type of no fixed size
	}
	return data
}

func readFields(data []byte, fields []any) (rest []byte, ok bool) {
	for _, field := range fields {
		size, err := binary.Decode(data, le, field)
		if err != nil {
			return nil, false
		}
		data = data[size:]
	}
	return data, true
}

func (c *catalog) encode() []byte {
	data := appendFields(preamble(catalogMagic), c.fields())
	data = append(le.AppendUint16(data, uint16(len(c.loose))), c.loose...)
	for i := range c.extents {
		data = appendFields(data, c.extents[i].fields())
	}
	return le.AppendUint32(data, checksum(0, data))
}

func decodeCatalog(fs FS, data []byte) (catalog, error) {
	var c catalog
	version, ok := readPreamble(data, catalogMagic)
	if ok && version > formatVersion {
		return c, &VersionError{File: fs.Path(catalogName), Version: version}
	}
	end := len(data) - checksumSize
	if !ok || end < preambleSize || le.Uint32(data[end:]) != checksum(0, data[:end]) {
		return c, damage(fs, catalogName, "its checksum is wrong")
	}
	var looseSize uint16
	data, ok = readFields(data[preambleSize:end], append(c.fields(), &looseSize))
	if ok = ok && int(looseSize) <= len(data); ok {
		c.loose, data = data[:looseSize], data[looseSize:]
	}
	for ok && len(data) > 0 {
		e := extent{sector: fs.SectorSize()}
		data, ok = readFields(data, e.fields())
		c.extents = append(c.extents, e)
	}
	if !ok {
		return c, damage(fs, catalogName, "its value is cut short")
	}
	return c, nil
}

// clone gives a copy whose extents and loose records may be changed.
func (c *catalog) clone() catalog {
	next := *c
	next.extents, next.loose = slices.Clone(c.extents), append(make([]byte, 0, pageSize), c.loose...)
	return next
}

// active is the extent that takes new frames.
func (c *catalog) active() *extent { return &c.extents[len(c.extents)-1] }

// begin makes an empty extent the active one.
func (c *catalog) begin(e extent) {
	if e.last = c.Floor.Index; len(c.extents) > 0 {
		c.active().closed, e.last = true, c.active().last
	}
	c.extents = append(c.extents, e)
}

// find gives the position of the extent that holds an index above the floor that is not loose.
func (c *catalog) find(index uint64) int {
	position, _ := slices.BinarySearchFunc(c.extents, index, func(e extent, index uint64) int {
		if e.last < index {
			return -1
		}
		return 1
	})
	return position
}

// files gives the segment files that are in use, by number.
func (c *catalog) files() map[uint64]bool {
	numbers := make(map[uint64]bool, len(c.extents))
	for i := range c.extents {
		numbers[c.extents[i].number] = true
	}
	return numbers
}

func (c *catalog) countBytes() {
	c.LogBytes = uint64(len(c.loose))
	for i := range c.extents {
		c.LogBytes += c.extents[i].bytes()
	}
}
