package record

import "math"

// Span is a range of times in Unix milliseconds, with both ends included.
type Span struct{ Low, High int64 }

// Always holds every time.
func Always() Span { return Span{math.MinInt64, math.MaxInt64} }

// Never holds no time, and changes no span that it is joined to.
func Never() Span { return Span{math.MaxInt64, math.MinInt64} }

// Join gives the smallest span that holds both.
func (s Span) Join(other Span) Span { return Span{min(s.Low, other.Low), max(s.High, other.High)} }

// Overlaps reports whether some time is in both.
func (s Span) Overlaps(other Span) bool { return max(s.Low, other.Low) <= min(s.High, other.High) }

// Holds reports whether time is in the span.
func (s Span) Holds(time int64) bool { return s.Low <= time && time <= s.High }

// EventTime gives the event time of the record's nth command, or NoTime.
func (r Record) EventTime(nth int) int64 {
	if r[5]&hasEventTimes == 0 {
		return NoTime
	}
	return int64(le.Uint64(r[r.timesStart()+8*nth:]))
}

// CommandTime is the time that replay goes by: the nth command's event time, else the leader's.
func (r Record) CommandTime(nth int) int64 {
	if eventTime := r.EventTime(nth); eventTime != NoTime {
		return eventTime
	}
	return r.Time()
}

// Span covers the times of the record's commands. It is Never for the daemon's own records.
func (r Record) Span() Span {
	if r.Kind() != Commands {
		return Never()
	}
	if r[5]&hasEventTimes == 0 {
		return Span{r.Time(), r.Time()}
	}
	span := Never()
	for nth := range int(r.Count()) {
		time := r.CommandTime(nth)
		span = span.Join(Span{time, time})
	}
	return span
}
