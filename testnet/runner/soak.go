package runner

import (
	"context"
	"io"
	"log/slog"

	"github.com/hedgerow-p2p/hedgerow/testnet/internal/soak"
)

// SoakOptions describe a run of `hedgerow testnet soak`.
type SoakOptions = soak.Options

// Soak runs real processes under churn, loss, short epochs, revocations and a restore. It
// logs its progress and writes a summary, and returns an error if a delivery is
// wrong or a process grows. Options that are out of range give a *ConfigError.
func Soak(ctx context.Context, options SoakOptions, summary io.Writer, log *slog.Logger) error {
	if err := options.Check(); err != nil {
		return &ConfigError{err}
	}
	return soak.Run(ctx, options, summary, log)
}
