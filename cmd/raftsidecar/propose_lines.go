package main

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"

	"raftsidecar/consensus/record"
	"raftsidecar/internal/jsonpack"
	"raftsidecar/ipc"
)

const (
	// maxLineBytes leaves room for a command of the largest size that is all \uXXXX.
	maxLineBytes = 8 * ipc.MaxCommandBytes
	// A batch, and a request that is made of batches, take no more once they have these sizes.
	batchBytes   = 128 << 10
	requestBytes = 4 * batchBytes
	// commandOverhead is the most that framing and an event time add. It also keeps the number of
	// commands in a request within the protocol's limit.
	commandOverhead = 14
	// keyedBytes leaves room in a frame for the request's other fields.
	keyedBytes = ipc.MaxFrameBytes - 4<<10
)

// batch is the commands of some consecutive lines, and what ended the input after them, if anything.
type batch struct {
	commands   [][]byte
	eventTimes []int64
	bytes      int
	lastLine   int
	last       bool
	err        error
}

// lineParser turns JSON Lines into batches.
type lineParser struct {
	eventTime *int64
	timeField string

	packer  jsonpack.Packer
	line    int
	pending batch
}

func (p *lineParser) add(text []byte) error {
	command, err := p.packer.Pack(text)
	if err != nil {
		return err
	}
	if p.timeField != "" {
		millis, err := timeIn(text, p.timeField)
		if err != nil {
			return err
		}
		p.pending.eventTimes = append(p.pending.eventTimes, millis)
	} else if p.eventTime != nil {
		p.pending.eventTimes = append(p.pending.eventTimes, *p.eventTime)
	}
	p.pending.commands = append(p.pending.commands, bytes.Clone(command))
	p.pending.bytes += len(command) + commandOverhead
	p.pending.lastLine = p.line
	return nil
}

func timeIn(text []byte, field string) (int64, error) {
	value := jsonpack.Field(text, field)
	switch string(value) {
	case "":
		return 0, fmt.Errorf("has no top-level field %q; add it, with null if there is no event time", field)
	case "null":
		return record.NoTime, nil
	}
	millis, err := parseMoment(string(bytes.Trim(value, `"`)))
	if err != nil {
		return 0, fmt.Errorf("has %.40s in %q: %w", value, field, err)
	}
	return millis, nil
}

// read sends a batch when it is full or the input has no whole line ready, so a slow writer's lines
// wait for nothing.
func (p *lineParser) read(ctx context.Context, input io.Reader) <-chan batch {
	batches := make(chan batch, 2*requestBytes/batchBytes)
	go func() {
		reader := bufio.NewReaderSize(input, batchBytes)
		for last := false; !last && ctx.Err() == nil; {
			if err := p.readLine(reader); errors.Is(err, io.EOF) {
				p.pending.last = true
			} else if err != nil {
				p.pending.last, p.pending.err = true, fmt.Errorf("line %d %w", p.line, err)
			}
			ready, _ := reader.Peek(reader.Buffered())
			if last = p.pending.last; last || p.pending.bytes >= batchBytes || bytes.IndexByte(ready, '\n') < 0 {
				select {
				case batches <- p.pending:
				case <-ctx.Done():
				}
				p.pending = batch{}
			}
		}
	}()
	return batches
}

func (p *lineParser) readLine(reader *bufio.Reader) error {
	p.line++
	text, readErr := reader.ReadSlice('\n')
	var long []byte
	for ; errors.Is(readErr, bufio.ErrBufferFull); text, readErr = reader.ReadSlice('\n') {
		if long = append(long, text...); len(long) > maxLineBytes {
			return fmt.Errorf("is over %d MiB long; give one JSON value a line, of at most %d MiB", maxLineBytes>>20, ipc.MaxCommandBytes>>20)
		}
	}
	if long != nil {
		text = append(long, text...)
	}
	if readErr != nil && !errors.Is(readErr, io.EOF) {
		return fmt.Errorf("could not be read: %w", readErr)
	}
	// Files that were joined with cat bring a byte order mark each.
	text = bytes.TrimRight(bytes.TrimPrefix(text, []byte("\ufeff")), " \t\r\n")
	if len(text) > 0 {
		if err := p.add(text); err != nil {
			return explainLine(text, err)
		}
	}
	return readErr
}

var notANumber = regexp.MustCompile(`(^|[\[:,])\s*-?(NaN|Infinity)\b`)

// explainLine names the cause where it is the file's form, and not one slip.
func explainLine(text []byte, err error) error {
	switch {
	case json.Valid(text):
		return err
	case bytes.ContainsAny(text[:1], "#/`"):
		return errors.New("is a comment or a Markdown fence, which JSON Lines does not have; remove it")
	case notANumber.Match(text):
		return fmt.Errorf("%w; JSON has no NaN or Infinity, so write null or put the word in quotes", err)
	case bytes.IndexByte(text, 0) >= 0:
		return errors.New("is UTF-16 or not text; save the input as UTF-8")
	case bytes.IndexByte(text, '\r') >= 0:
		return errors.New("has a bare CR in it; save the input with LF or CRLF line ends")
	case bytes.ContainsAny(text[len(text)-1:], "[{,"):
		return fmt.Errorf("%w; each value must be on a line of its own, as `jq -c` writes it (`jq -c '.[]'` for an array)", err)
	default:
		return err
	}
}

// gather waits for a batch, and joins to it those that are ready, or with whole all that follow.
func gather(ctx context.Context, batches <-chan batch, whole bool) batch {
	var all batch
	for !all.last && (whole || all.bytes == 0 || len(batches) > 0 && all.bytes < requestBytes) {
		select {
		case next := <-batches:
			all.commands, all.eventTimes = append(all.commands, next.commands...), append(all.eventTimes, next.eventTimes...)
			all.bytes, all.lastLine, all.last, all.err = all.bytes+next.bytes, max(all.lastLine, next.lastLine), next.last, next.err
		case <-ctx.Done():
		}
		switch {
		case ctx.Err() != nil:
			return batch{err: errors.New("interrupted")}
		case whole && all.err != nil:
			return batch{err: all.err}
		case all.bytes > keyedBytes || len(all.commands) > ipc.MaxCommands:
			return batch{err: fmt.Errorf("with --key the input is one request, which holds %d commands or %d MiB; split it, with a key for each part",
				ipc.MaxCommands, ipc.MaxFrameBytes>>20)}
		}
	}
	return all
}
