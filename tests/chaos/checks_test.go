package chaos

import (
	"errors"
	"path/filepath"
	"strings"
	"testing"
)

// Tests of the checks themselves, since one that cannot fail proves nothing.

func TestPorcupineFailsWithoutTheReadBarrier(t *testing.T) {
	r := startRun(t, 3, false)
	behind := r.hostOf(r.cluster.Follower())
	ahead := r.hostOf(r.cluster.Leader())
	for _, local := range []bool{false, true} {
		r.heal()
		behind.Pause()
		r.mustWrite(ahead)
		// Through the barrier this read has to time out. Without it, it gives the value before the write.
		if answered := r.read(behind.app.Load(), request{Register: "a", Local: local, TimeoutMs: 300}); answered != local {
			t.Fatalf("with local=%v, an answer beside a paused daemon is %v", local, answered)
		}
		behind.Resume()
		r.read(behind.app.Load(), request{Register: "a", Local: local, TimeoutMs: patientMs()})
		err := r.history.check(r.closeRound(), filepath.Join(t.TempDir(), "history.html"))
		if local && !errors.Is(err, errNotLinearizable) || !local && err != nil {
			t.Fatalf("with local=%v the check gave: %v", local, err)
		}
	}
}

func TestEachKindOfAnomalyIsCaught(t *testing.T) {
	type spoiler func(h *history, journal []entry) []entry
	change := func(edit func(*history)) spoiler {
		return func(h *history, journal []entry) []entry { edit(h); return journal }
	}
	for want, spoil := range map[string]spoiler{
		"":                   change(func(*history) {}),
		"is a repeat":        func(_ *history, journal []entry) []entry { return append(journal, entry{2, 2, 13, 100}) },
		"is lost":            func(_ *history, journal []entry) []entry { return journal[:1] },
		"time went back":     func(_ *history, journal []entry) []entry { journal[1][3]--; return journal },
		"called not applied": change(func(h *history) { h.writes[2].outcome = notApplied }),
		"gave its callers":   change(func(h *history) { h.writes[2].results = []int64{1, 2} }),
		"out of order":       change(func(h *history) { h.writes[1].place = 3 }),
		"stale token":        change(func(h *history) { h.writes[2].token = 5 }),
		"two holders":        change(func(h *history) { h.tenures[0].trusted = 26 }),
		"still held":         change(func(h *history) { h.writes[3] = &write{outcome: notApplied, fenced: true, token: 7, answered: 30} }),
		"not linearizable":   change(func(h *history) { h.reads[0].value = 1 }),
	} {
		h, caller := newHistory(), &app{}
		h.writes[1] = &write{register: "a", value: 1, sent: 10, answered: never, outcome: unknown, caller: caller, place: 1, token: 5}
		h.writes[2] = &write{register: "a", value: 2, sent: 30, answered: 40, outcome: applied, results: []int64{1}, caller: caller, place: 2, token: 7}
		h.reads, h.tenures = []read{{"a", 2, 50, 60}}, []tenure{{5, 1, 20}, {7, 25, 45}}
		err := h.check(spoil(h, []entry{{1, 0, 11, 100}, {2, 1, 12, 100}}), filepath.Join(t.TempDir(), "history.html"))
		if (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("wanted %q, got %v", want, err)
		}
	}
}
