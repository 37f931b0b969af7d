package main

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/hedgerow-p2p/hedgerow/cmd/hedgerow/internal/infer"
	"github.com/hedgerow-p2p/hedgerow/cmd/hedgerow/internal/stdio"
	"github.com/hedgerow-p2p/hedgerow/credentials/schema"
	"github.com/hedgerow-p2p/hedgerow/internal/records"
)

type inferFlags struct {
	inputFlags
	choice infer.Choice
}

func newInferCommand() *cobra.Command {
	var flags inferFlags
	cmd := &cobra.Command{
		Use:   "infer TYPE FILE",
		Short: "Propose a schema for the records of a file",
		Long: `Print a schema, with an event type called TYPE, that accepts the records of FILE:
CSV, JSON Lines or a JSON array, read as "hedgerow pub" reads it. With - for
FILE, standard input is read to its end. Comments explain each choice.`,
		Example: `  hedgerow schema infer weather weather.csv > weather.toml
  hedgerow schema infer weather weather.csv --only origin,temp
  hedgerow schema infer flights flights.csv --access origin,destination,delay
  hedgerow schema infer stations feed.json --records data.stations
  hedgerow schema infer prices prices.csv --decimal comma >> network.toml`,
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) != 2 {
				return errors.New("give a name for the event type, and then one file, or - for standard input")
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, args []string) error { return flags.run(cmd, args[0], args[1]) },
	}
	cmd.Flags().StringArrayVar(&flags.choice.Only, "only", nil, "make attributes of just these `fields`, separated by commas, the most important first")
	cmd.Flags().StringArrayVar(&flags.choice.Access, "access", nil, "route by just these `fields`, separated by commas; the others get the use filter")
	flags.addTo(cmd)
	return cmd
}

func (f *inferFlags) run(cmd *cobra.Command, typ, path string) error {
	if err := errors.Join(schema.CheckTypeName(typ), f.Check()); err != nil {
		return usageError(err)
	}
	input := cmd.InOrStdin()
	if path != "-" {
		file, err := stdio.OpenFile(cmd.Context(), path)
		if err != nil {
			return err
		}
		defer file.Close()
		input = file
	}
	meter := newFileMeter(cmd)
	defer meter.stop()
	log := loggerOf(cmd)
	options, input := f.prepare(input, meter, log)

	scan := options.Scan(interruptible(cmd.Context(), input))
	survey, bad := infer.NewSurvey(scan), 0
	for fields, err := range scan.Fields() {
		if _, badRecord := errors.AsType[*records.Error](err); badRecord {
			bad++
			reportError(cmd.ErrOrStderr(), err)
		} else if err != nil {
			return err
		} else {
			survey.Add(fields)
		}
	}
	meter.stop()
	proposal, err := survey.Propose(typ, f.choice)
	if _, badChoice := errors.AsType[infer.ChoiceError](err); badChoice {
		return usageError(err)
	}
	if err != nil {
		return err
	}
	for _, warning := range proposal.Warnings {
		log.Warn(warning)
	}
	if _, err := io.WriteString(cmd.OutOrStdout(), proposal.TOML); err != nil || bad == 0 {
		return err
	}
	return fmt.Errorf("the schema is for the other records, since %d could not be read", bad)
}

// interruptible returns a reader that fails when ctx ends, even if r is a silent pipe.
func interruptible(ctx context.Context, r io.Reader) io.Reader {
	out, in := io.Pipe()
	context.AfterFunc(ctx, func() { in.CloseWithError(errors.New("interrupted, so no schema was printed")) })
	go func() {
		_, err := io.Copy(in, r)
		in.CloseWithError(err)
	}()
	return out
}
