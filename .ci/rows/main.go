// Command rows checks that its input, the output of "hedgerow sub", is exactly
// the rows of quakes.csv that a filter matches, and that they number COUNT.
//
//	rows CSV FILTER COUNT <events.jsonl
//
// It shares no code with Hedgerow: each filter is written out here in Go.
package main

import (
	"encoding/csv"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/big"
	"os"
	"slices"
	"strconv"
	"strings"
)

// A row holds the cells of a line, by column.
type row map[string]string

var filters = map[string]func(row) bool{
	`all`:                      func(row) bool { return true },
	`mag >= 4.5`:               func(r row) bool { return r.sign("mag", "4.5", 0, 1) },
	`mag > 4.5`:                func(r row) bool { return r.sign("mag", "4.5", 1) },
	`mag < 0`:                  func(r row) bool { return r.sign("mag", "0", -1) },
	`nst >= 0`:                 func(r row) bool { return r.sign("nst", "0", 0, 1) },
	`id starts_with "ci"`:      func(r row) bool { return strings.HasPrefix(r["id"], "ci") },
	`net in ("ak", "hv")`:      func(r row) bool { return r["net"] == "ak" || r["net"] == "hv" },
	`place ends_with "Alaska"`: func(r row) bool { return strings.HasSuffix(r["place"], "Alaska") },
	`place ends_with "Alaska" and mag >= 2.5`: func(r row) bool {
		return strings.HasSuffix(r["place"], "Alaska") && r.sign("mag", "2.5", 0, 1)
	},
	`latitude between 32 and 42 and longitude between -125 and -114`: func(r row) bool {
		return r.sign("latitude", "32", 0, 1) && r.sign("latitude", "42", -1, 0) &&
			r.sign("longitude", "-125", 0, 1) && r.sign("longitude", "-114", -1, 0)
	},
}

// numeric lists the columns that the schema makes numbers.
var numeric = []string{"mag", "latitude", "longitude", "nst"}

// sign reports whether the cell less the bound has one of the signs.
func (r row) sign(column, bound string, signs ...int) bool {
	cell, present := new(big.Rat).SetString(r[column])
	limit, _ := new(big.Rat).SetString(bound)
	return present && slices.Contains(signs, cell.Cmp(limit))
}

// event returns the JSON object that the row should become.
func (r row) event() map[string]any {
	event := map[string]any{}
	for column, cell := range r {
		switch {
		case cell == "":
			event[column] = nil
		case slices.Contains(numeric, column):
			event[column] = json.Number(cell)
		default:
			event[column] = cell
		}
	}
	return event
}

func main() {
	if len(os.Args) != 4 {
		fmt.Fprintln(os.Stderr, "usage: rows CSV FILTER COUNT <events.jsonl")
		os.Exit(2)
	}
	path, filter, count := os.Args[1], os.Args[2], os.Args[3]
	if err := check(path, filter, count); err != nil {
		fmt.Fprintf(os.Stderr, "%s: %v\n", filter, err)
		os.Exit(1)
	}
	fmt.Printf("%5s rows, as expected, for %s\n", count, filter)
}

func check(path, filter, count string) error {
	matches := filters[filter]
	if matches == nil {
		return errors.New("this program does not know the filter; add it")
	}
	want, err := matchingRows(path, matches)
	if err != nil {
		return err
	}
	if strconv.Itoa(len(want)) != count {
		return fmt.Errorf("%d rows of the file match, not %s", len(want), count)
	}
	got, err := readEvents(os.Stdin)
	if err != nil {
		return err
	}
	for _, event := range got {
		i := slices.Index(want, event)
		if i < 0 {
			return fmt.Errorf("repeated or unexpected: %s", event)
		}
		want = slices.Delete(want, i, i+1)
	}
	if len(want) > 0 {
		return fmt.Errorf("%d rows are missing, such as %s", len(want), want[0])
	}
	return nil
}

// matchingRows returns JSON objects with sorted keys, as readEvents does.
func matchingRows(path string, matches func(row) bool) ([]string, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	lines, err := csv.NewReader(file).ReadAll()
	if err != nil {
		return nil, err
	}
	var events []string
	for _, line := range lines[1:] {
		r := row{}
		for i, column := range lines[0] {
			r[column] = line[i]
		}
		if matches(r) {
			event, err := json.Marshal(r.event())
			if err != nil {
				return nil, err
			}
			events = append(events, string(event))
		}
	}
	return events, nil
}

func readEvents(r io.Reader) ([]string, error) {
	decoder := json.NewDecoder(r)
	decoder.UseNumber()
	var events []string
	for decoder.More() {
		var fields map[string]any
		if err := decoder.Decode(&fields); err != nil {
			return nil, err
		}
		event, err := json.Marshal(fields)
		if err != nil {
			return nil, err
		}
		events = append(events, string(event))
	}
	return events, nil
}
