package main

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"

	"github.com/hedgerow-p2p/hedgerow/internal/display"
	"github.com/hedgerow-p2p/hedgerow/internal/endpoint"
	"github.com/hedgerow-p2p/hedgerow/keyserver"
	"github.com/hedgerow-p2p/hedgerow/node"
)

// The exit statuses, on which scripts rely.
const (
	exitDone = iota
	exitFailed
	exitUsage
	exitDenied
	exitGaps
)

// An exitError chooses its exit status.
type exitError struct {
	status int
	err    error
}

func (e *exitError) Error() string { return e.err.Error() }
func (e *exitError) Unwrap() error { return e.err }

// errReported stands for a failure that the command's output has described.
var errReported = errors.New("see above")

// usageError blames err on what the user typed.
func usageError(err error) error { return &exitError{exitUsage, err} }

func exitStatus(err error) int {
	if chosen, ok := errors.AsType[*exitError](err); ok {
		return chosen.status
	}
	switch status := httpStatus(err); {
	case errors.Is(err, node.ErrDenied), status == http.StatusForbidden, status == http.StatusUnauthorized:
		return exitDenied
	case errors.Is(err, node.ErrInvalid), errors.Is(err, keyserver.ErrInvalid), errors.Is(err, endpoint.ErrAddress),
		status == http.StatusBadRequest, status == http.StatusNotFound:
		return exitUsage
	}
	return exitFailed
}

// httpStatus returns the status with which a node refused a request, or 0.
func httpStatus(err error) int {
	if refusal, ok := errors.AsType[*endpoint.StatusError](err); ok {
		return refusal.Status
	}
	return 0
}

// reportError prints an error, which may quote what users or peers wrote.
func reportError(w io.Writer, err error) {
	if !errors.Is(err, errReported) {
		fmt.Fprintln(w, "error: "+printableLines(err.Error()))
	}
}

func printableLines(text string) string {
	lines := strings.Split(text, "\n")
	for i, line := range lines {
		lines[i] = display.Printable(line)
	}
	return strings.Join(lines, "\n")
}
