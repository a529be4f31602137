// Package ipc is the protocol between an app and its daemon: messages, limits, error codes and
// the codec for both directions. It is pure. docs/protocol.md is the reference.
//
// An Append function adds one whole frame, with its length. A Decode function takes what follows
// the length, as NextFrame gives it. Requests, index replies and entries are coded by hand, since
// they must not allocate; the msgpack library serves the rest, once CheckValue has seen the bytes.
package ipc
