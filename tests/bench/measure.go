package main

import (
	"errors"
	"slices"
	"sync"
	"time"
)

// sample is one run of one piece of work on one system.
type sample struct {
	Rate   float64 `json:"rate"`   // operations a second
	Median float64 `json:"p50_us"` // latencies, in microseconds
	P99    float64 `json:"p99_us"`
	Value  float64 `json:"value"` // for work that yields a single number
}

func summarise(latencies []time.Duration, took time.Duration) (sample, error) {
	if len(latencies) == 0 {
		return sample{}, errors.New("no operation completed")
	}
	slices.Sort(latencies)
	at := func(share float64) float64 { return float64(latencies[int(share*float64(len(latencies)))]) / 1e3 }
	return sample{Rate: float64(len(latencies)) / took.Seconds(), Median: at(0.5), P99: at(0.99)}, nil
}

// blocking keeps inFlight calls going, each on a goroutine of its own, and times every one.
func blocking(inFlight int, span time.Duration, call func(worker int) error) (sample, error) {
	latencies, failures := make([][]time.Duration, inFlight), make([]error, inFlight)
	var workers sync.WaitGroup
	began := time.Now()
	for worker := range inFlight {
		workers.Go(func() {
			for sent := time.Now(); sent.Sub(began) < span; sent = time.Now() {
				if failures[worker] = call(worker); failures[worker] != nil {
					return
				}
				latencies[worker] = append(latencies[worker], time.Since(sent))
			}
		})
	}
	workers.Wait()
	if place := slices.IndexFunc(failures, func(err error) bool { return err != nil }); place >= 0 {
		return sample{}, failures[place]
	}
	return summarise(slices.Concat(latencies...), time.Since(began))
}

// pipelined keeps inFlight calls going through an asynchronous client, and times every one. The
// client calls done in order, on one goroutine at a time.
func pipelined(inFlight int, span time.Duration, submit func(done func(uint64, error)) error) (sample, error) {
	var (
		mu        sync.Mutex
		sent      = make([]time.Duration, inFlight) // a ring: a call takes the place of the one that ended
		latencies = make([]time.Duration, 0, 1<<20)
		open      = inFlight
		failure   error
		over      = make(chan struct{})
		began     = time.Now()
		done      func(uint64, error)
	)
	done = func(_ uint64, err error) {
		mu.Lock()
		defer mu.Unlock()
		now, slot := time.Since(began), len(latencies)%inFlight
		latencies = append(latencies, now-sent[slot])
		if err == nil && failure == nil && now < span {
			sent[slot] = now
			if err = submit(done); err == nil {
				return
			}
		}
		if failure == nil {
			failure = err
		}
		if open--; open == 0 {
			close(over)
		}
	}
	mu.Lock()
	for slot := range inFlight {
		sent[slot] = time.Since(began)
		if err := submit(done); err != nil {
			mu.Unlock()
			return sample{}, err
		}
	}
	mu.Unlock()
	<-over
	if failure != nil {
		return sample{}, failure
	}
	return summarise(latencies, time.Since(began))
}

// outage gives the milliseconds from a fault to the first write that succeeds. Each try is short,
// so that a client's own patience does not count.
func outage(fault func() error, write func(patience time.Duration) error) (sample, error) {
	began := time.Now()
	if err := fault(); err != nil {
		return sample{}, err
	}
	for write(50*time.Millisecond) != nil {
		if time.Since(began) > time.Minute {
			return sample{}, errors.New("no write succeeded within a minute of the fault")
		}
		time.Sleep(time.Millisecond)
	}
	return sample{Value: float64(time.Since(began)) / 1e6}, nil
}
