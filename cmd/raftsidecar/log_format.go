package main

import (
	"encoding/base64"
	"fmt"
	"io"
	"strconv"
	"time"

	"raftsidecar/consensus/record"
	"raftsidecar/internal/jsonpack"
	"raftsidecar/ipc"
)

const outputBytes = 64 << 10

// entryPrinter writes entries a line each. It builds the lines itself, since there may be millions.
type entryPrinter struct {
	json, raw bool
	shower    jsonpack.Shower
	lines     []byte
}

func (p *entryPrinter) print(out io.Writer, entries []ipc.Entry) error {
	for i := range entries {
		if err := p.add(&entries[i]); err != nil {
			return fmt.Errorf("the command at index %d is %w; --base64 shows its bytes", entries[i].Index, err)
		}
		if len(p.lines) >= outputBytes || i == len(entries)-1 {
			if _, err := out.Write(p.lines); err != nil {
				return err
			}
			p.lines = p.lines[:0]
		}
	}
	return nil
}

func (p *entryPrinter) add(entry *ipc.Entry) (err error) {
	line, end := p.lines, "\n"
	if p.json {
		line, end = appendJSONFields(line, entry), "}\n"
	} else {
		millis := entry.EventTime
		if millis == record.NoTime {
			millis = entry.Time
		}
		line = append(strconv.AppendUint(line, entry.Index, 10), '\t')
		line = append(time.UnixMilli(millis).UTC().AppendFormat(line, timeLayout), '\t')
	}
	if p.raw {
		line = append(base64.StdEncoding.AppendEncode(append(line, '"'), entry.Command), '"')
	} else {
		line, err = p.shower.Append(line, entry.Command)
	}
	p.lines = append(line, end...) //nolint:gocritic // line is p.lines, grown
	return err
}

func appendJSONFields(line []byte, entry *ipc.Entry) []byte {
	number := func(name string, value int64, present bool) {
		if line = append(line, name...); present {
			line = strconv.AppendInt(line, value, 10)
		} else {
			line = append(line, "null"...)
		}
	}
	number(`{"index":`, int64(entry.Index), true)
	number(`,"term":`, int64(entry.Term), true)
	number(`,"time":`, entry.Time, true)
	number(`,"event_time":`, entry.EventTime, entry.EventTime != record.NoTime)
	number(`,"session":`, int64(entry.Session), entry.Session != 0)
	number(`,"seq":`, int64(entry.Seq), entry.Session != 0)
	if line = append(line, `,"key":`...); len(entry.Key) > 0 {
		line = jsonpack.AppendString(line, entry.Key)
	} else {
		line = append(line, "null"...)
	}
	return append(line, `,"command":`...)
}
