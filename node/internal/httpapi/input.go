package httpapi

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"iter"
	"mime"
	"net/http"
	"slices"
	"strconv"

	"github.com/hedgerow-p2p/hedgerow/internal/records"
)

// csvParameters and textParameters say how to read a request's body.
var (
	csvParameters  = []string{"decimal", "delimiter", "header_line", "no_header"}
	textParameters = append([]string{"encoding", "records"}, csvParameters...)
)

var errOneLine = errors.New("the body is a single line, which is taken for a header without rows; " +
	"curl's -d strips line ends, so send a file with --data-binary")

// A bodyFormat is how the records of a request are written.
type bodyFormat struct {
	records.Options
	csv bool
}

func readBodyFormat(r *http.Request) (f bodyFormat, err error) {
	query := r.URL.Query()
	if query.Has("attrs") {
		if i := slices.IndexFunc(textParameters, query.Has); i >= 0 {
			return f, fmt.Errorf("with attrs the body is one payload, and is not read; leave out %s", textParameters[i])
		}
		return f, nil
	}
	mediaType, parameters, _ := mime.ParseMediaType(r.Header.Get("Content-Type"))
	f.csv = mediaType == "text/csv"
	switch i := slices.IndexFunc(csvParameters, query.Has); {
	case i >= 0 && !f.csv:
		return f, fmt.Errorf("%s is for CSV; send Content-Type: text/csv", csvParameters[i])
	case f.csv && query.Has("records"):
		return f, errors.New("records is for JSON, but the Content-Type is text/csv")
	}
	f.Encoding = cmp.Or(query.Get("encoding"), parameters["charset"])
	if !query.Has("encoding") && f.Check() != nil {
		return f, fmt.Errorf("the Content-Type has the unknown charset %.40q; send UTF-8, or name another", f.Encoding)
	}
	f.Decimal, f.Delimiter, f.Records = query.Get("decimal"), query.Get("delimiter"), query.Get("records")
	if f.HeaderLine, err = strconv.Atoi(cmp.Or(query.Get("header_line"), "0")); err != nil {
		return f, errors.New("header_line is the number of a line")
	}
	if f.NoHeader, err = switchParameter(query, "no_header"); err != nil {
		return f, err
	}
	return f, f.Check()
}

// read yields the records of a body. Only CSV goes through the table reader.
func (f bodyFormat) read(body io.Reader, table *records.Reader) iter.Seq2[records.Record, error] {
	if !f.csv {
		return f.ReadJSON(body, table.Type())
	}
	return func(yield func(records.Record, error) bool) {
		var shape lineWatcher
		empty := true
		for record, err := range table.Read(io.TeeReader(body, &shape)) {
			empty = false
			if !yield(record, err) {
				return
			}
		}
		if empty && shape.hasText && !shape.hasLineEnd {
			yield(records.Record{}, errOneLine)
		}
	}
}

// A lineWatcher notes what has been written to it.
type lineWatcher struct{ hasText, hasLineEnd bool }

func (w *lineWatcher) Write(p []byte) (int, error) {
	w.hasText = w.hasText || len(p) > 0
	w.hasLineEnd = w.hasLineEnd || bytes.ContainsAny(p, "\r\n")
	return len(p), nil
}
