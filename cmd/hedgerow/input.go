package main

import (
	"io"
	"log/slog"
	"os"

	"github.com/spf13/cobra"

	"github.com/hedgerow-p2p/hedgerow/internal/records"
)

// inputFlags settle what a file leaves open, for pub and schema infer alike.
type inputFlags struct{ records.Options }

func (f *inputFlags) addTo(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVar(&f.Decimal, "decimal", "", "the decimal `mark` of CSV numbers, point or comma, where 1,234 could be either")
	flags.StringVar(&f.Delimiter, "delimiter", "", "the `character` between CSV cells, or tab (default: told from the content)")
	flags.StringVar(&f.Encoding, "encoding", "", "`name` of the input's encoding, such as windows-1252 (default: UTF-8, or what a byte-order mark says)")
	flags.IntVar(&f.HeaderLine, "header-line", 0, "`number` of the line that has the CSV header (default: told from the content)")
	flags.BoolVar(&f.NoHeader, "no-header", false, `the CSV has no header, and its columns are "column 1", "column 2" and so on`)
	flags.StringVar(&f.Records, "records", "", "dotted `path` of the array of events in a JSON document, or . if the document is one event")
}

// prepare returns how to read an input, and makes meter follow it if it is a file.
func (f *inputFlags) prepare(input io.Reader, meter *fileMeter, log *slog.Logger) (records.Options, io.Reader) {
	options := f.Options
	options.Note = func(note string) { log.Warn(note) }
	if file, ok := input.(*os.File); ok {
		if info, err := file.Stat(); err == nil && info.Mode().IsRegular() {
			options.Whole, input = true, meter.follow(file, info.Size())
		}
	}
	return options, input
}
