package peer

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"

	"raftsidecar/consensus/quorum"
	"raftsidecar/discovery/plan"
)

// Each side sends one hello inside TLS, the dialler first. Integers are big-endian.
//
//	hello: length u16 | version u16 | purpose u8 | to u64 | peer
//	peer:  id u64 | cluster u64 | seeds hash u64 | flags u8 | name | address
//
// A name or address is a u16 length and its bytes. Later fields are ignored, so they can be added
// within a version.
const (
	protocolVersion = 1
	maxHelloBytes   = 2048

	flagReadOnly   = 1 << 0
	flagHeardState = 1 << 1
)

// purpose is a Lane for a link, or one of the values below.
type purpose uint8

const (
	purposeProbe purpose = laneCount + iota
	purposeStream
)

var (
	errMalformed    = errors.New("its hello is malformed")
	errVersion      = errors.New("it runs an incompatible version of raftsidecar")
	errWrongSecret  = errors.New("the secrets differ: give both nodes the same cluster.secret_file")
	errOtherCluster = errors.New("it belongs to another cluster")
	errOtherNode    = errors.New("another node answers at that address")
)

type hello struct {
	purpose purpose
	to      quorum.ID // for a link: the node that the dialler wants
	from    plan.Peer
}

func (h hello) encode() []byte {
	data := binary.BigEndian.AppendUint16(make([]byte, 2, 128), protocolVersion)
	data = binary.BigEndian.AppendUint64(append(data, byte(h.purpose)), uint64(h.to))
	data = AppendPeer(data, h.from)
	binary.BigEndian.PutUint16(data, uint16(len(data)-2))
	return data
}

func readHello(source io.Reader) (hello, error) {
	var prefix [2]byte
	if _, err := io.ReadFull(source, prefix[:]); err != nil {
		return hello{}, err
	}
	length := binary.BigEndian.Uint16(prefix[:])
	if length < 2 || length > maxHelloBytes {
		return hello{}, errMalformed
	}
	data := make([]byte, length)
	if _, err := io.ReadFull(source, data); err != nil {
		return hello{}, err
	}
	if version := binary.BigEndian.Uint16(data); version != protocolVersion {
		return hello{}, fmt.Errorf("%w: its peer protocol is %d, and this node's is %d", errVersion, version, protocolVersion)
	}
	if len(data) < 11 || purpose(data[2]) > purposeStream {
		return hello{}, errMalformed
	}
	from, ok := ParsePeer(data[11:])
	if !ok {
		return hello{}, errMalformed
	}
	return hello{purpose(data[2]), quorum.ID(binary.BigEndian.Uint64(data[3:])), from}, nil
}

// judge says whether a connection may go on. Both sides have both hellos, so they agree.
func judge(request hello, acceptor plan.Peer) error {
	dialler := request.from
	switch {
	case request.purpose == purposeProbe:
		return nil
	case !plan.MayMeet(dialler.Cluster, acceptor.Cluster):
		return fmt.Errorf("%w: %s is in %s and %s is in %s", errOtherCluster, dialler.Name, dialler.Cluster, acceptor.Name, acceptor.Cluster)
	case request.purpose == purposeStream:
		return nil
	case request.to != acceptor.ID:
		return errOtherNode
	case dialler.Cluster == 0 || dialler.ID == acceptor.ID:
		return errMalformed
	}
	return nil
}

// AppendPeer encodes a node's description of itself.
func AppendPeer(data []byte, peer plan.Peer) []byte {
	for _, value := range []uint64{uint64(peer.ID), uint64(peer.Cluster), peer.SeedsHash} {
		data = binary.BigEndian.AppendUint64(data, value)
	}
	var flags byte
	if peer.ReadOnly {
		flags |= flagReadOnly
	}
	if peer.HeardState {
		flags |= flagHeardState
	}
	data = append(data, flags)
	for _, text := range []string{peer.Name, peer.Address} {
		data = append(binary.BigEndian.AppendUint16(data, uint16(len(text))), text...)
	}
	return data
}

// ParsePeer reads what AppendPeer wrote.
func ParsePeer(data []byte) (plan.Peer, bool) {
	const fixedBytes = 25
	if len(data) < fixedBytes {
		return plan.Peer{}, false
	}
	peer := plan.Peer{
		ID:         quorum.ID(binary.BigEndian.Uint64(data)),
		Cluster:    quorum.ClusterID(binary.BigEndian.Uint64(data[8:])),
		SeedsHash:  binary.BigEndian.Uint64(data[16:]),
		ReadOnly:   data[24]&flagReadOnly != 0,
		HeardState: data[24]&flagHeardState != 0,
	}
	data = data[fixedBytes:]
	for _, text := range []*string{&peer.Name, &peer.Address} {
		if len(data) < 2 {
			return plan.Peer{}, false
		}
		end := 2 + int(binary.BigEndian.Uint16(data))
		if len(data) < end {
			return plan.Peer{}, false
		}
		*text, data = string(data[2:end]), data[end:]
	}
	return peer, peer.ID != 0
}
