package main

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"raftsidecar/ipc"
	"raftsidecar/ipc/client"
)

// durationFlag takes a duration from least up to the protocol's limit.
type durationFlag struct {
	value *time.Duration
	least time.Duration
}

func (durationFlag) Type() string { return "DURATION" }

func (f durationFlag) String() string {
	if *f.value == 0 {
		return ""
	}
	return f.value.String()
}

func (f durationFlag) Set(text string) error {
	value, err := time.ParseDuration(text)
	if err != nil || value < f.least || value > ipc.MaxTimeout {
		return fmt.Errorf("give a duration with its unit, from %s to 24h, such as 30s", f.least)
	}
	*f.value = value
	return nil
}

// nameFlag takes a key. An empty one, as from a shell variable that is not set, must not pass for none.
type nameFlag string

func (*nameFlag) Type() string     { return "KEY" }
func (f *nameFlag) String() string { return string(*f) }

func (f *nameFlag) Set(text string) error {
	if text == "" || len(text) > ipc.MaxNameBytes || !utf8.ValidString(text) {
		return fmt.Errorf("give from 1 to %d bytes of UTF-8", ipc.MaxNameBytes)
	}
	*f = nameFlag(text)
	return nil
}

// pathFlag is never empty, for the same reason.
type pathFlag string

func (*pathFlag) Type() string     { return "FILE" }
func (f *pathFlag) String() string { return string(*f) }

func (f *pathFlag) Set(text string) error {
	if text == "" {
		return errors.New("give a path, or leave the flag out")
	}
	*f = pathFlag(text)
	return nil
}

type fenceFlag client.Fence

func (*fenceFlag) Type() string     { return "LOCK:TOKEN" }
func (f *fenceFlag) String() string { return f.Lock }

func (f *fenceFlag) Set(text string) error {
	colon := strings.LastIndexByte(text, ':')
	token, err := strconv.ParseUint(text[colon+1:], 10, 53)
	if colon < 1 || err != nil || token == 0 {
		return errors.New("give a lock's name and its token, as in billing:$RAFTSIDECAR_LOCK_TOKEN")
	}
	*f = fenceFlag{Lock: text[:colon], Token: token}
	return nil
}

// timeFlag takes a moment or an age, and holds Unix milliseconds once it is given.
type timeFlag struct {
	millis *int64
}

func (*timeFlag) Type() string   { return "TIME" }
func (*timeFlag) String() string { return "" }

var inDays = regexp.MustCompile(`^(\d{1,5})d$`)

func (f *timeFlag) Set(text string) error {
	age, err := time.ParseDuration(text)
	if match := inDays.FindStringSubmatch(text); match != nil {
		days, _ := strconv.Atoi(match[1])
		age, err = time.Duration(days)*24*time.Hour, nil
	}
	if err == nil && age >= 0 && text != "0" {
		f.millis = new(time.Now().Add(-age).UnixMilli())
		return nil
	}
	millis, err := parseMoment(text)
	if err != nil {
		return fmt.Errorf("%w, or an age such as 15m or 7d", err)
	}
	f.millis = &millis
	return nil
}

// parseMoment gives Unix milliseconds. It refuses what could be meant in another unit or zone.
func parseMoment(text string) (int64, error) {
	const year1973, year5138 = 1e11, 1e14
	if millis, err := strconv.ParseInt(text, 10, 64); err == nil {
		if millis != 0 && (millis < year1973 || millis > year5138) {
			return 0, fmt.Errorf("as Unix milliseconds that is in the year %d; give milliseconds, or a time like 2026-01-31T09:00:00Z",
				time.UnixMilli(millis).UTC().Year())
		}
		return millis, nil
	}
	text = strings.Replace(strings.ToUpper(text), " ", "T", 1)
	for _, layout := range []string{time.RFC3339, "2006-01-02T15:04:05Z0700", "2006-01-02T15:04:05Z07", "2006-01-02T15:04Z07:00", time.DateOnly} {
		if moment, err := time.Parse(layout, text); err == nil {
			return moment.UnixMilli(), nil
		}
	}
	return 0, errors.New("give a time with its zone (2026-01-31T09:00:00Z), a date in UTC (2026-01-31), or Unix milliseconds")
}
