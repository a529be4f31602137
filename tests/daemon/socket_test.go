package daemon

import (
	"bytes"
	"encoding/binary"
	"io"
	"math/rand/v2"
	"net"
	"slices"
	"testing"
	"time"

	"github.com/vmihailenco/msgpack/v5"

	"raftsidecar/ipc"
	"raftsidecar/tests/cluster"
)

// bareClient writes what it is given and reads only when asked to.
type bareClient struct {
	net.Conn
	t *testing.T
}

func dialBare(t *testing.T, n *cluster.Node) bareClient {
	t.Helper()
	b := bareClient{must(net.Dial("unix", n.Socket))(t), t}
	t.Cleanup(func() { _ = b.Close() })
	if reply := b.call(map[string]any{"op": "hello", "id": 1, "version": ipc.Version}); reply.Error != nil {
		t.Fatal(reply.Error)
	}
	return b
}

func framed(body []byte) []byte {
	return append(binary.BigEndian.AppendUint32(nil, uint32(len(body))), body...)
}

func (b bareClient) call(request map[string]any) ipc.Message {
	b.t.Helper()
	must(b.Write(framed(must(msgpack.Marshal(request))(b.t))))(b.t)
	return b.next()
}

func (b bareClient) applied(index uint64) {
	b.t.Helper()
	must(b.Write(ipc.AppendRequest(nil, &ipc.Request{Op: ipc.OpApplied, Index: index})))(b.t)
}

// next passes over role events.
func (b bareClient) next() (message ipc.Message) {
	b.t.Helper()
	cluster.Must(b.t, b.SetDeadline(time.Now().Add(cluster.Patience)))
	for message.Event = ipc.EventRole; message.Event == ipc.EventRole; {
		length := make([]byte, ipc.LengthBytes)
		must(io.ReadFull(b, length))(b.t)
		frame := make([]byte, ipc.FrameLength(length))
		must(io.ReadFull(b, frame))(b.t)
		cluster.Must(b.t, ipc.DecodeMessage(frame, &message))
	}
	return message
}

func TestBadInputOnTheSocketCostsOnlyThatClientAnError(t *testing.T) {
	t.Parallel()
	c := cluster.Start(t, 1, cluster.Options{})
	n := c.Nodes[0]
	load := c.StartLoad(cluster.LoadOptions{}, n)
	noise := make([]byte, 4*kibibyte)
	must(rand.NewChaCha8([32]byte{}).Read(noise))(t)
	nested := append(bytes.Repeat([]byte{0x91}, 3*mebibyte), 0xc0)

	for name, input := range map[string][]byte{
		"noise":            framed(noise),
		"text":             []byte("GET / HTTP/1.1\r\n\r\n"),
		"a huge length":    {0xff, 0xff, 0xff, 0xff},
		"a huge array":     framed([]byte{0x81, 0xa1, 'x', 0xdd, 0xff, 0xff, 0xff, 0xff}),
		"an empty frame":   framed(nil),
		"a very deep list": framed(nested),
	} {
		b := dialBare(t, n)
		must(b.Write(input))(t)
		if message := b.next(); message.Event != ipc.EventClosed || message.Scope != ipc.ScopeConnection || message.Error == nil {
			t.Errorf("%s got %+v", name, message)
		}
		if _, err := b.Read(make([]byte, 1)); err == nil {
			t.Errorf("the connection lives after %s", name)
		}
		load.Progress()
	}

	b := dialBare(t, n)
	for name, command := range map[string][]byte{
		"is too deep":   nested,
		"is too large":  must(msgpack.Marshal(make([]byte, ipc.MaxCommandBytes+1)))(t),
		"is cut short":  {0x92, 0x01},
		"is two values": {0x01, 0x02},
	} {
		reply := b.call(map[string]any{"op": "propose", "id": 2, "commands": [][]byte{{0x01}, command}})
		if reply.ID != 2 || reply.Error == nil || !reply.Error.NotApplied || !slices.Contains([]ipc.Code{ipc.BadRequest, ipc.TooLarge}, reply.Error.Code) {
			t.Errorf("a command that %s got %+v", name, reply)
		}
	}
	if reply := b.call(map[string]any{"op": "propose", "id": 3, "commands": [][]byte{{0x01}}}); reply.Error != nil {
		t.Fatal(reply.Error)
	}
	load.Verify()
	if count := n.Replay()[0].Count; count != 1 {
		t.Errorf("%d of that client's commands were applied, not 1", count)
	}
	wantMemoryUnder(t, 150*mebibyte, n)
}
