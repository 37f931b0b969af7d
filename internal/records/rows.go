package records

import (
	"bytes"
	"errors"
	"io"
)

const (
	// maxRowRead is the most that is read in search of a row's end. It is more than
	// maxRecord so that a row that is merely too large does not end the input.
	maxRowRead = 2 * maxRecord
	// maxCells bounds a row's memory: an empty cell is one byte to read and 24 to hold.
	maxCells = 1 << 16
)

var (
	errEndlessRow = errors.New("no end of the row within 32 MiB: is a quote not closed? The limit for a record is 16 MiB")
	errWideRow    = errors.New("a row has over 65,536 cells: are the ends of its lines missing?")
	errQuote      = errors.New(`a quote is out of place: put the whole cell in quotes, and write "" for each one inside it`)
)

// A rowReader splits text into rows and cells. A quote is special only in a cell
// that starts with one, and such a cell must end with one. encoding/csv cannot
// be told this: it either refuses 12" or lets an unclosed quote take in the rows
// that follow. It also knows no limits, and no lines that end in a lone CR.
type rowReader struct {
	in        io.ByteReader
	delimiter []byte
	// padded says that spaces at the start of a cell are not part of it.
	padded bool
	// line is that of the next byte, and first and last are those of the latest row.
	line, first, last int
	afterCR           bool

	// text holds the cells of the row one after another, and ends says where each ends.
	text []byte
	ends []int
	cell cellState
	// misquoted is the index of a cell with text after its closing quote, or -1.
	misquoted int
	cells     []string
}

type cellState struct {
	// start and closed are places in the row's text. closed is that of the closing quote.
	start, closed int
	// begun says that the cell has had anything but spaces.
	begun, inQuotes, hadQuotes bool
}

// next returns a row as soon as its line has ended, in a slice that it uses
// again. With errQuote it returns the cells before the one at fault.
func (r *rowReader) next() ([]string, error) {
	r.text, r.ends, r.cell, r.misquoted, r.first = r.text[:0], r.ends[:0], cellState{}, -1, r.line
	for size := 0; size < maxRowRead && len(r.ends) < maxCells; size++ {
		c, err := r.in.ReadByte()
		if err != nil {
			if !errors.Is(err, io.EOF) || len(r.ends) == 0 && r.cell == (cellState{}) {
				return nil, err
			}
			return r.endRow()
		}
		endsCRLF := c == '\n' && r.afterCR
		r.afterCR = c == '\r'
		if endsCRLF {
			if r.cell.inQuotes {
				r.text[len(r.text)-1] = '\n'
			}
			continue
		}
		r.last = r.line
		if c == '\n' || c == '\r' {
			r.line++
			if !r.cell.inQuotes {
				return r.endRow()
			}
		}
		r.add(c)
	}
	if len(r.ends) == maxCells {
		return nil, errWideRow
	}
	return nil, errEndlessRow
}

func (r *rowReader) add(c byte) {
	switch cell := &r.cell; {
	case cell.inQuotes && c == '"':
		cell.inQuotes, cell.closed = false, len(r.text)
	case cell.inQuotes:
		r.text = append(r.text, c)
	case c == '"' && cell.hadQuotes && cell.closed == len(r.text):
		// Two quotes in a row stand for one.
		r.text, cell.inQuotes = append(r.text, c), true
	case c == '"' && !cell.begun && r.misquoted < 0:
		r.text, cell.begun, cell.inQuotes, cell.hadQuotes = r.text[:cell.start], true, true, true
	case c == ' ' && r.padded && !cell.begun:
	default:
		r.text, cell.begun = append(r.text, c), cell.begun || c != ' '
		if c == r.delimiter[len(r.delimiter)-1] && bytes.HasSuffix(r.text[max(cell.start, cell.closed):], r.delimiter) {
			r.text = r.text[:len(r.text)-len(r.delimiter)]
			r.endCell()
		}
	}
}

func (r *rowReader) endCell() {
	if r.cell.hadQuotes {
		if r.cell.inQuotes || len(bytes.Trim(r.text[r.cell.closed:], " \t")) > 0 {
			r.misquoted = len(r.ends)
		} else {
			r.text = r.text[:r.cell.closed]
		}
	}
	r.ends, r.cell = append(r.ends, len(r.text)), cellState{start: len(r.text)}
}

func (r *rowReader) endRow() ([]string, error) {
	r.endCell()
	text, start := string(r.text), 0
	r.cells = r.cells[:0]
	for _, end := range r.ends {
		r.cells, start = append(r.cells, text[start:end]), end
	}
	if r.misquoted >= 0 {
		return r.cells[:r.misquoted], errQuote
	}
	return r.cells, nil
}
