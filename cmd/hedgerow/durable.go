package main

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/hedgerow-p2p/hedgerow/internal/api"
)

const (
	// receiptInterval lets a burst of events share one acknowledgement.
	receiptInterval = 50 * time.Millisecond
	receiptTimeout  = 5 * time.Second
)

func newDurableCommand() *cobra.Command {
	ls := &cobra.Command{
		Use:     "ls",
		Short:   "List the names that sub --durable has used",
		Example: "  hedgerow durable ls --dir alice",
		Args:    cobra.NoArgs,
	}
	withNode(ls, func(ctx context.Context, client *api.Client, _ []string) error {
		status, err := client.Status(ctx)
		if err != nil {
			return err
		}
		page := statusPage{tabwriter.NewWriter(ls.OutOrStdout(), 0, 0, 2, ' ', 0)}
		page.durable(status.Durable)
		return page.Flush()
	})
	rm := &cobra.Command{
		Use:     "rm NAME",
		Short:   "Forget a durable name, and how far it has read",
		Example: "  hedgerow durable rm alerts --dir alice",
		Args:    cobra.MatchAll(cobra.ExactArgs(1), notEmpty),
	}
	withNode(rm, func(ctx context.Context, client *api.Client, args []string) error {
		return client.Forget(ctx, args[0])
	})
	cmd := &cobra.Command{Use: "durable", Short: "List or forget the names of durable subscriptions", Example: ls.Example + "\n" + rm.Example}
	cmd.AddCommand(ls, rm)
	return cmd
}

func notEmpty(_ *cobra.Command, args []string) error {
	if args[0] == "" {
		return errors.New("the name is empty")
	}
	return nil
}

// withNode makes cmd use the node in --dir, or run one meanwhile.
func withNode(cmd *cobra.Command, use func(context.Context, *api.Client, []string) error) {
	var flags nodeFlags
	flags.addTo(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		a, err := attach(cmd.Context(), &flags, loggerOf(cmd))
		if err != nil {
			return err
		}
		defer a.release(cmd)
		return use(cmd.Context(), a.Client, args)
	}
}

func (p statusPage) durable(names []api.DurableStatus) {
	if len(names) > 0 {
		p.row("DURABLE", "SUBSCRIPTION", "IN USE", "SAVED")
	}
	for _, d := range names {
		p.row(d.Name, subscriptionLabel(d.Type, d.Filter)+publishersLabel(d.Publishers), d.InUse, cmp.Or(d.Error, d.Saved.Local().Format(time.DateTime+" MST")))
	}
}

// receipts tell the node what sub has printed, so that a durable cursor passes
// nothing that only reached a buffer. They go out beside the printing.
type receipts struct {
	client *api.Client
	name   string
	log    *slog.Logger

	// printing is held during output, so that none follows the last receipt.
	printing sync.Mutex
	closed   chan struct{}
	printed  atomic.Uint64
	due      chan struct{}
	sender   sync.WaitGroup
	sent     uint64
}

func startReceipts(client *api.Client, name string, log *slog.Logger) *receipts {
	r := &receipts{client: client, name: name, log: log, closed: make(chan struct{}), due: make(chan struct{}, 1)}
	r.sender.Go(r.keepSending)
	return r
}

// issue runs output and, if that succeeds, acknowledges ack unless it is 0.
func (r *receipts) issue(ack uint64, output func() error) error {
	r.printing.Lock()
	defer r.printing.Unlock()
	select {
	case <-r.closed:
		return context.Canceled
	default:
	}
	if err := output(); err != nil || ack == 0 {
		return err
	}
	r.printed.Store(ack)
	select {
	case r.due <- struct{}{}:
	default:
	}
	return nil
}

func (r *receipts) keepSending() {
	for retry := false; ; {
		if !retry {
			select {
			case <-r.due:
			case <-r.closed:
				return
			}
		}
		retry = r.send() != nil
		select {
		case <-time.After(receiptInterval):
		case <-r.closed:
			return
		}
	}
}

func (r *receipts) send() error {
	ack := r.printed.Load()
	if ack == r.sent {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.Background(), receiptTimeout)
	defer cancel()
	err := r.client.Acknowledge(ctx, r.name, ack)
	if err == nil {
		r.sent = ack
	}
	return err
}

// close ends the output, and returns once the node knows of all of it.
func (r *receipts) close() {
	r.printing.Lock()
	close(r.closed)
	r.printing.Unlock()
	r.sender.Wait()
	if err := r.send(); err != nil {
		r.log.Warn("the next run may repeat the last events, since the node was not told of them", "error", err)
	}
}
