package client

import (
	"bufio"
	"fmt"
	"io"
	"slices"

	"raftsidecar/ipc"
)

// Event is a message from the daemon, with the bytes that it borrows from.
type Event struct {
	ipc.Message
	frame []byte
}

func (c *Client) readLoop() {
	c.fail(c.readMessages())
	c.mu.Lock()
	pending, subscription, err := c.pending, c.subscription, c.err
	c.pending = nil
	c.mu.Unlock()
	for _, onReply := range pending {
		onReply(nil, err)
	}
	if subscription != nil {
		subscription.end(err)
	}
}

func (c *Client) readMessages() error {
	input := bufio.NewReaderSize(c.socket, 64<<10)
	event := &Event{}
	for {
		if err := event.read(input); err != nil {
			return err
		}
		var err error
		if event, err = c.dispatch(event); err != nil {
			return err
		}
		if cap(event.frame) > maxIdleBytes {
			event = &Event{}
		}
	}
}

func (e *Event) read(input *bufio.Reader) error {
	header, err := input.Peek(ipc.LengthBytes)
	if err != nil {
		return ErrDisconnected
	}
	length := ipc.FrameLength(header)
	if length > ipc.MaxEventBytes {
		return fmt.Errorf("the socket sent a frame of %d bytes, so it is not a raftsidecar daemon's", length)
	}
	_, _ = input.Discard(ipc.LengthBytes)
	e.frame = slices.Grow(e.frame[:0], int(length))[:length]
	if _, err := io.ReadFull(input, e.frame); err != nil {
		return ErrDisconnected
	}
	if err := ipc.DecodeMessage(e.frame, &e.Message); err != nil {
		return fmt.Errorf("the daemon sent a frame that cannot be read: %w", err)
	}
	return nil
}

// dispatch hands a message on, and gives the Event into which to read the next one.
func (c *Client) dispatch(event *Event) (*Event, error) {
	switch {
	case event.ID != ipc.NoID:
		c.reply(event)
	case event.Event == "":
	case event.Event == ipc.EventRole:
		if c.options.OnRole != nil {
			var role ipc.RoleEvent
			if err := ipc.DecodeBody(event.frame, &role); err != nil {
				return nil, fmt.Errorf("the daemon sent a role event that cannot be read: %w", err)
			}
			c.options.OnRole(role)
		}
	case event.Event == ipc.EventClosed && event.Scope != ipc.ScopeSubscription:
		return nil, event.Error
	default:
		c.mu.Lock()
		subscription := c.subscription
		c.mu.Unlock()
		if subscription == nil {
			break
		}
		if event.Event != ipc.EventClosed {
			return subscription.push(event), nil
		}
		subscription.end(event.Error)
	}
	return event, nil
}

func (c *Client) reply(reply *Event) {
	switch onReply := c.takePending(reply.ID); {
	case onReply == nil: // its caller has given up
	case reply.Error != nil:
		onReply(nil, reply.Error)
	default:
		onReply(reply, nil)
	}
}
