package main

import (
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/hedgerow-p2p/hedgerow/cmd/hedgerow/internal/stdio"
)

// printSecret prints a token that cannot be shown again. The cure says how to get another, should that fail.
func printSecret(cmd *cobra.Command, token, cure string) error {
	out := stdio.Of(cmd.Context()).Out
	if err := keepPrivate(out.File()); err != nil {
		loggerOf(cmd).Warn("others may be able to read the file that the token is written to", "error", err)
	}
	// Unlike other output, a token that nothing reads is a failure.
	if err := out.WriteLine([]byte(token + "\n")); err != nil {
		return fmt.Errorf("the token could not be printed (%w), and its name is taken; %s", err, cure)
	}
	return nil
}

// keepPrivate takes away others' access to a regular file, which a shell creates readable by all. The file may be nil.
func keepPrivate(file *os.File) error {
	if file == nil {
		return nil
	}
	info, err := file.Stat()
	if err != nil || !info.Mode().IsRegular() {
		return err
	}
	return file.Chmod(info.Mode().Perm() &^ 0o077)
}
