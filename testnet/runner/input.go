package runner

import (
	"errors"
	"fmt"
	"log/slog"
	"os"

	"github.com/hedgerow-p2p/hedgerow/credentials/schema"
	"github.com/hedgerow-p2p/hedgerow/dissemination"
	"github.com/hedgerow-p2p/hedgerow/internal/input"
	"github.com/hedgerow-p2p/hedgerow/internal/records"
	"github.com/hedgerow-p2p/hedgerow/testnet/internal/workload"
)

const (
	maxNodes = 1000
	// maxEventBytes bounds a file's events, which are all kept in memory.
	maxEventBytes = 64 << 20
)

// A ConfigError means that [Run] was given a bad setting or schema.
type ConfigError struct{ Err error }

func (e *ConfigError) Error() string { return e.Err.Error() }
func (e *ConfigError) Unwrap() error { return e.Err }

// inputs is what a Config's files and defaults come to.
type inputs struct {
	schema   *schema.Schema
	workload *workload.Workload
	// skipped counts the bad records in the file of events.
	skipped int
}

func readInput(c Config) (in inputs, err error) {
	if err := c.validate(); err != nil {
		return in, &ConfigError{err}
	}
	in.schema, err = readSchema(c.SchemaFile)
	if err != nil {
		return in, &ConfigError{err}
	}
	t := in.schema.Types[0]
	if c.Type != "" {
		t, err = in.schema.Type(c.Type)
		if err != nil {
			return in, &ConfigError{err}
		}
	}
	var events [][]byte
	switch {
	case c.EventsFile != "":
		events, in.skipped, err = readEvents(c.EventsFile, t, c.Log)
		if err != nil {
			return in, err
		}
	case c.SchemaFile != "":
		events = workload.Generate(t)
	default:
		events = workload.Quakes()
	}
	in.workload, err = workload.New(t, events, c.Nodes)
	return in, err
}

func (c Config) validate() error {
	recovery := dissemination.Recovery{Form: dissemination.Form(c.Gossip)}
	switch {
	case c.Nodes < 1 || c.Nodes > maxNodes:
		return fmt.Errorf("--nodes %d is not from 1 to %d", c.Nodes, maxNodes)
	case c.Routing.Check() != nil:
		return fmt.Errorf("--routing: %w", c.Routing.Check())
	case recovery.Check() != nil:
		return fmt.Errorf("--gossip: %w", recovery.Check())
	case c.EventsFile != "" && c.SchemaFile == "":
		return errors.New("--events needs --schema, to say which fields are attributes")
	case c.JSON && !c.Check:
		return errors.New("--json is the format of a check's report; add --check")
	}
	return c.validateFaults()
}

func readSchema(path string) (*schema.Schema, error) {
	if path == "" {
		return schema.Parse(workload.QuakesSchema)
	}
	source, err := input.ReadFile(path)
	if err != nil {
		return nil, fmt.Errorf("reading the schema: %w", err)
	}
	s, err := schema.Parse(source)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return s, nil
}

// readEvents returns the good records of a file, and warns of the others.
func readEvents(path string, t *schema.Type, log *slog.Logger) (events [][]byte, skipped int, err error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, 0, &ConfigError{fmt.Errorf("reading the events: %w", err)}
	}
	defer file.Close()
	size := 0
	options := records.Options{Whole: true, Note: func(note string) { log.Warn(path + ": " + note) }}
	for record, err := range options.Read(file, t) {
		if _, badRecord := errors.AsType[*records.Error](err); badRecord {
			log.Warn(fmt.Sprintf("%s: %v", path, err))
			skipped++
			continue
		}
		if err != nil {
			return nil, 0, fmt.Errorf("%s: %w", path, err)
		}
		size += len(record.JSON)
		if size > maxEventBytes {
			return nil, 0, fmt.Errorf("%s: line %d: a test network takes %d MiB of events; use the lines before this one",
				path, record.Line, maxEventBytes>>20)
		}
		events = append(events, record.JSON)
	}
	if len(events) == 0 {
		return nil, 0, fmt.Errorf("%s has no events of type %s", path, t.Name)
	}
	return events, skipped, nil
}
