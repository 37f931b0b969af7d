package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/hedgerow-p2p/hedgerow/internal/api"
	"github.com/hedgerow-p2p/hedgerow/internal/endpoint"
	"github.com/hedgerow-p2p/hedgerow/node"
	"github.com/hedgerow-p2p/hedgerow/node/report"
)

const (
	// doctorTimeout is above the sum of the limits on the node's own steps. The
	// time for which trials listen comes on top.
	doctorTimeout = 46 * time.Second
	// holderTimeout is how long the process that holds a folder gets to serve
	// HTTP, or to leave word of what it waits for.
	holderTimeout = 5 * time.Second
)

func newDoctorCommand() *cobra.Command {
	var flags nodeFlags
	var about api.Complaint
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "doctor [TYPE [FILTER]]",
		Short: "Find out why events do not arrive",
		Long: `Check the key server, the clock, the keys, the filter, whether the node can be
reached, the relays, its parents and the publishers. Name the first thing that is
wrong, and its cure.

With a TYPE, also show from when the member may read it, and how many events were
received, opened and filtered out: by the running subscription with that filter,
or else by a trial. If no node runs in the folder, one is run for the checks.

Exit status: 0 nothing failed, 1 a check failed, 2 bad type or filter, or not
joined, 3 denied or revoked, 4 a running subscription has had gaps.`,
		Example: `  hedgerow doctor --dir alice
  hedgerow doctor quakes 'mag >= 4.5' --since 1h
  hedgerow doctor quakes --json | jq .problem`,
		Args: cobra.MaximumNArgs(2),
		RunE: func(cmd *cobra.Command, args []string) error {
			args = append(args, "", "")
			about.Type, about.Filter = args[0], args[1]
			if err := checkFilterLength(about.Filter); err != nil {
				return err
			}
			// What the node would warn of is in the diagnosis.
			log := loggerOf(cmd)
			quiet := log
			if !log.Enabled(cmd.Context(), slog.LevelDebug) {
				quiet = slog.New(slog.DiscardHandler)
			}
			diagnosis, err := examine(cmd.Context(), &flags, about, log, quiet)
			if err == nil && asJSON {
				err = printJSON(cmd.OutOrStdout(), diagnosis)
			} else if err == nil {
				err = writeDiagnosis(cmd.OutOrStdout(), diagnosis)
			}
			if status := statusOf(diagnosis); err == nil && status != exitDone {
				return &exitError{status, errReported}
			}
			return err
		},
	}
	flags.addTo(cmd)
	cmd.Flags().DurationVar(&about.Since, "since", 5*time.Minute, "how far back a trial looks")
	cmd.Flags().DurationVar(&about.Wait, "wait", 2*time.Second, "how long a trial listens, up to 1m")
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	return cmd
}

// examine asks the node at --url, or else the one in the folder. A node that it runs logs to quiet.
func examine(ctx context.Context, flags *nodeFlags, about api.Complaint, log, quiet *slog.Logger) (report.Diagnosis, error) {
	switch remote, err := flags.dial(log); {
	case err != nil:
		return report.Diagnosis{}, err
	case remote != nil:
		return remote.Doctor(ctx, about)
	}
	config, err := flags.config(quiet)
	if err != nil {
		return report.Diagnosis{}, err
	}
	return diagnose(ctx, config, about, func() { flags.warnIfIgnored(log, config.Dir) })
}

// diagnose asks the node in the folder, and calls attached if there is one.
func diagnose(ctx context.Context, config node.Config, about api.Complaint, attached func()) (report.Diagnosis, error) {
	ctx, cancel := context.WithTimeout(ctx, doctorTimeout+2*max(0, about.Wait))
	defer cancel()
	for began := time.Now(); ; {
		var diagnosis report.Diagnosis
		client, err := api.Connect(ctx, config.Dir)
		if err == nil {
			attached()
			diagnosis, err = client.Doctor(ctx, about)
		} else if errors.Is(err, endpoint.ErrNotRunning) {
			diagnosis, err = node.Doctor(ctx, config, node.Complaint(about))
		}
		switch passing := errors.Is(err, node.ErrInUse) || isGone(err); {
		case httpStatus(err) == http.StatusNotFound:
			return diagnosis, usageError(fmt.Errorf(`what runs in %s is not a node; see "hedgerow status" for it, or give a member's folder with --dir`, config.Dir))
		case errors.Is(ctx.Err(), context.DeadlineExceeded), passing && time.Since(began) > holderTimeout:
			silent := report.Check{Name: "node", Result: report.CheckFailed, Detail: "a process holds " + config.Dir + ", and does not answer",
				Cure: "restart it if it is stopped or stuck; a Go program answers only if it sets Config.HTTP"}
			return report.Diagnosis{Problem: &silent, Checks: []report.Check{silent}}, nil
		case !passing || ctx.Err() != nil:
			return diagnosis, err
		}
		select {
		case <-ctx.Done():
		case <-time.After(attachRetry):
		}
	}
}

func statusOf(d report.Diagnosis) int {
	switch {
	case d.OK:
		for _, c := range d.Checks {
			if c.Code == api.CodeGaps {
				return exitGaps
			}
		}
		return exitDone
	case d.Problem != nil && d.Problem.Code == api.CodeDenied:
		return exitDenied
	case d.Problem != nil && d.Problem.Code == api.CodeInvalid:
		return exitUsage
	}
	return exitFailed
}

// writeDiagnosis ends with the verdict, which is where the eye is.
func writeDiagnosis(w io.Writer, d report.Diagnosis) error {
	page := statusPage{tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)}
	for _, c := range d.Checks {
		result := c.Result
		if result == report.CheckFailed {
			result = "FAILED"
		}
		first, _, _ := strings.Cut(c.Detail, "\n")
		page.row(result, c.Name, first)
	}
	page.row()
	if d.Problem == nil {
		page.row("Nothing is wrong.")
		return page.Flush()
	}
	page.field("problem:", strings.Split(d.Problem.Name+": "+d.Problem.Detail, "\n")...)
	page.field("cure:", d.Problem.Cure)
	return page.Flush()
}
