package main

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"runtime/metrics"
	"strings"
	"syscall"
	"time"
)

// meters are those of the whole process, and of its loopback interface.
type meters struct {
	time     time.Time
	cpu      time.Duration
	loopback uint64
}

func readMeters() (m meters, err error) {
	var usage syscall.Rusage
	if err := syscall.Getrusage(syscall.RUSAGE_SELF, &usage); err != nil {
		return m, err
	}
	m.time, m.cpu = time.Now(), time.Duration(usage.Utime.Nano()+usage.Stime.Nano())
	counters, err := os.ReadFile("/proc/self/net/dev")
	if err != nil {
		return m, fmt.Errorf("the benchmark needs Linux to count wire bytes: %w", err)
	}
	_, received, found := strings.Cut(string(counters), " lo:")
	if !found {
		return m, errors.New("there is no loopback interface")
	}
	_, err = fmt.Sscan(received, &m.loopback)
	return m, err
}

// liveKiB returns the heap and stacks in use.
func liveKiB() float64 {
	// An idle process collects every two minutes. That empties the pools, and halves
	// each stack that is mostly unused.
	for range 4 {
		runtime.GC()
	}
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc+stats.StackInuse) / 1024
}

// watchPeak returns a function that stops the watch, and gives the most heap and stacks that a collection has found in use, in KiB.
func watchPeak() (stop func() float64) {
	peak := make(chan float64)
	go func() {
		samples := []metrics.Sample{{Name: "/gc/heap/live:bytes"}, {Name: "/memory/classes/heap/stacks:bytes"}}
		for most := 0.0; ; {
			metrics.Read(samples)
			most = max(most, float64(samples[0].Value.Uint64()+samples[1].Value.Uint64())/1024)
			select {
			case peak <- most:
				return
			case <-time.After(5 * time.Millisecond):
			}
		}
	}()
	return func() float64 { return <-peak }
}

func micros(d time.Duration) float64 { return float64(d) / float64(time.Microsecond) }
