package infer

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"math/big"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"testing"

	"golang.org/x/text/encoding/charmap"
	"golang.org/x/text/encoding/unicode"

	"github.com/hedgerow-p2p/hedgerow/credentials/schema"
	"github.com/hedgerow-p2p/hedgerow/internal/records"
)

// A value is a cell as it is written, together with what its writer meant. The
// reader's results are judged by the meaning alone, with none of its own code.
type value struct {
	written string
	// number is set for a quantity, and time for a date, as ISO 8601 spells it.
	number *big.Rat
	time   string
}

// A dialect is one way of saving a table, with the flags that its user gives.
type dialect struct {
	delimiter, lineEnd, decimal, thousands, encoding string
	quoteAll, bareQuotes                             bool
	options                                          records.Options
}

type tableWriter struct {
	*rand.Rand
	dialect
}

func pick[T any](w *tableWriter, choices ...T) T { return choices[w.IntN(len(choices))] }

func (w *tableWriter) chooseDialect() {
	w.dialect = dialect{
		delimiter:  pick(w, ",", ";", "\t", "|"),
		lineEnd:    pick(w, "\n", "\r\n", "\r"),
		decimal:    pick(w, ".", ","),
		encoding:   pick(w, "utf-8", "utf-8", "marked utf-8", "marked utf-16", "utf-16be", "windows-1250", "unnamed windows-1250"),
		quoteAll:   w.IntN(4) == 0,
		bareQuotes: w.IntN(2) == 0,
		options:    records.Options{Whole: true, NoHeader: w.IntN(4) == 0},
	}
	w.thousands = pick(w, "", "", "", " ", "\u202f", "'", map[string]string{".": ",", ",": "."}[w.decimal])
	// A table whose only marks are points between thousands is the same text as one
	// with three decimals, so nothing but the flag can tell.
	if w.IntN(3) == 0 || w.thousands == "." {
		w.options.Decimal = map[string]string{".": "point", ",": "comma"}[w.decimal]
	}
	if !strings.Contains(w.encoding, " ") {
		w.options.Encoding = w.encoding
	}
	if strings.HasSuffix(w.encoding, "1250") && w.thousands == "\u202f" {
		w.thousands = "\u00a0"
	}
}

func (w *tableWriter) number(limit, decimals int) value {
	whole := fmt.Sprint(w.IntN(pick(w, limit, limit, 1000)))
	sign, fraction := pick(w, "", "", "", "-"), fmt.Sprintf("%06d", w.IntN(1e6))[:decimals]
	v := value{written: whole}
	v.number, _ = new(big.Rat).SetString(sign + whole + "." + fraction + "0")
	for i := len(whole) - 3; i > 0; i -= 3 {
		v.written = v.written[:i] + w.thousands + v.written[i:]
	}
	v.written = sign + v.written
	if decimals > 0 {
		v.written += w.decimal + fraction
	}
	return v
}

// column returns the kind and any layout that a person would give a column, and
// a source of its values.
func (w *tableWriter) column() (settings string, next func(row int) value) {
	text := func(write func(row int) string) (string, func(int) value) {
		return `type = "string"`, func(row int) value { return value{written: write(row)} }
	}
	switch w.IntN(7) {
	case 0, 1:
		limit, decimals := pick(w, 10, 1000, 100_000, 100_000_000), pick(w, 0, 1, 2, 3, 3, 5)
		return `type = "number"`, func(int) value { return w.number(limit, decimals) }
	case 2:
		least := pick(w, 0, 100)
		return text(func(int) string {
			return fmt.Sprintf("%d.%d.%d.%d", pick(w, 10, 192), least+w.IntN(150), least+w.IntN(150), least+w.IntN(150))
		})
	case 3:
		form, first := pick(w, "1.%d", "1.%d.3", "2.1%02d.100"), 7+w.IntN(3)
		return text(func(row int) string { return fmt.Sprintf(form, first+row) })
	case 4:
		form := pick(w, "0%d", "00.%d", "+4930%d", "555 123 %d", "%dE3", "%d0000000000000001", "A%d", "1,23,%d", "%d-1-2")
		return text(func(int) string { return fmt.Sprintf(form, 100+w.IntN(900)) })
	case 5:
		form := pick(w, "%[1]d-%02[2]d-%02[3]d", "%02[3]d.%02[2]d.%[1]d")
		return `type = "time", layout = "DD.MM.YYYY"`, func(int) value {
			year, month, day := 1990+w.IntN(40), 1+w.IntN(12), 1+w.IntN(28)
			return value{written: fmt.Sprintf(form, year, month, day), time: fmt.Sprintf("%d-%02d-%02d", year, month, day)}
		}
	}
	return text(func(int) string {
		words := []string{"north", "NA", "-", "Łódź", `12"`, `"so"`, "a,b", "c; d", "e|f", "g\th", "two\nlines", "{x}", "4,5 kg"}
		return strings.TrimSpace(pick(w, words...) + " " + pick(w, "", pick(w, words...)))
	})
}

func (w *tableWriter) line(cells []value) string {
	written := make([]string, len(cells))
	for i, cell := range cells {
		written[i] = cell.written
		needsQuotes := strings.ContainsAny(cell.written, w.delimiter+"\n") || strings.HasPrefix(cell.written, `"`)
		if w.quoteAll || needsQuotes || !w.bareQuotes && strings.Contains(cell.written, `"`) {
			written[i] = `"` + strings.ReplaceAll(cell.written, `"`, `""`) + `"`
		}
	}
	return strings.Join(written, w.delimiter) + w.lineEnd
}

func (w *tableWriter) encode(text string) (saved string, err error) {
	switch w.encoding {
	case "marked utf-8":
		return "\uFEFF" + text, nil
	case "marked utf-16":
		return unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(text)
	case "utf-16be":
		return unicode.UTF16(unicode.BigEndian, unicode.IgnoreBOM).NewEncoder().String(text)
	case "windows-1250", "unnamed windows-1250":
		return charmap.Windows1250.NewEncoder().String(text)
	}
	return text, nil
}

// A savedTable is a file, and all that is needed to judge how it was read.
type savedTable struct {
	dialect
	file, handMade string
	names          []string
	// rows has each row under the number of its first line.
	rows map[int][]value
}

func (w *tableWriter) table() (t savedTable, err error) {
	w.chooseDialect()
	t = savedTable{dialect: w.dialect, handMade: "[types.t.attributes]\n", rows: map[int][]value{}}
	var header []value
	var sources []func(int) value
	for i := range 2 + w.IntN(4) {
		name := pick(w, "site", "load", "Wind speed", "note") + " " + string(rune('a'+i))
		if w.options.NoHeader {
			name = fmt.Sprint("column ", i+1)
		}
		settings, next := w.column()
		t.handMade += fmt.Sprintf("a%d = { %s, use = \"filter\", field = %q }\n", i, settings, name)
		t.names, header, sources = append(t.names, name), append(header, value{written: name}), append(sources, next)
	}
	text, line := "", 1
	if !w.options.NoHeader {
		text, line = w.line(header), 2
	}
	for row := range 4 + w.IntN(8) {
		cells := make([]value, len(sources))
		for i, next := range sources {
			// The first rows are full, so that every column shows what it holds.
			if i == 0 || row < 4 || w.IntN(8) > 0 {
				cells[i] = next(row)
			}
		}
		written := w.line(cells)
		t.rows[line] = cells
		text, line = text+written, line+1+strings.Count(strings.TrimSuffix(written, w.lineEnd), "\n")
	}
	t.file, err = w.encode(text)
	return t, err
}

// matches reports whether a JSON value is a cell's text or has its meaning.
func (v value) matches(got any) bool {
	switch got := got.(type) {
	case nil:
		return v.written == ""
	case json.Number:
		n, ok := new(big.Rat).SetString(got.String())
		return ok && v.number != nil && n.Cmp(v.number) == 0
	case string:
		return got != "" && (got == v.written || got == v.time)
	}
	return false
}

var namesAFlag = regexp.MustCompile(`--(decimal|delimiter|encoding|no-header)\b`)

// check reads the table under a schema. It fails unless every row arrives intact
// or is refused with a flag's name, and returns how many were refused.
func (t savedTable) check(source string) (refused int, err error) {
	s, err := schema.Parse(source)
	if err != nil {
		return 0, err
	}
	arrived := 0
	for record, err := range t.options.Read(strings.NewReader(t.file), s.Types[0]) {
		bad, badRow := errors.AsType[*records.Error](err)
		switch {
		case err != nil && !namesAFlag.MatchString(err.Error()), badRow && t.rows[bad.Line] == nil:
			return 0, err
		case badRow:
			refused++
			continue
		case err != nil:
			return len(t.rows) - arrived, nil
		}
		var event map[string]any
		decoder := json.NewDecoder(bytes.NewReader(record.JSON))
		decoder.UseNumber()
		if err := decoder.Decode(&event); err != nil || len(event) != len(t.names) || t.rows[record.Line] == nil {
			return 0, fmt.Errorf("line %d gave %s", record.Line, record.JSON)
		}
		for i, cell := range t.rows[record.Line] {
			if !cell.matches(event[t.names[i]]) {
				return 0, fmt.Errorf("line %d: %q became %#v", record.Line, cell.written, event[t.names[i]])
			}
		}
		arrived++
	}
	if arrived+refused != len(t.rows) {
		return 0, fmt.Errorf("of %d rows, %d arrived and %d were refused", len(t.rows), arrived, refused)
	}
	return refused, nil
}

// hasFigure reports whether the first line has a number or a date, by which to tell that it is data.
func (t savedTable) hasFigure() bool {
	return slices.ContainsFunc(t.rows[1], func(v value) bool { return v.number != nil || v.time != "" })
}

func TestRandomTablesArriveIntactOrAreRefusedByName(t *testing.T) {
	const tables = 1000
	var byHand, inferred int
	for seed := range uint64(tables) {
		table, err := (&tableWriter{Rand: rand.New(rand.NewPCG(seed, 1))}).table()
		fail := func(step string, err error) {
			t.Helper()
			t.Errorf("seed %d, %s: %v\n%+v\n%q", seed, step, err, table.dialect, table.file)
		}
		if err != nil {
			t.Fatal(err)
		}
		if refused, err := table.check(table.handMade); err != nil {
			fail("with a schema made by hand", err)
		} else if refused == 0 {
			byHand++
		}

		proposal, err := proposeWith(table.options, table.file)
		if err != nil && !namesAFlag.MatchString(err.Error()) {
			fail("inferring", err)
		}
		if err == nil {
			inferred++
			if refused, err := table.check(proposal.TOML); err != nil || refused > 0 {
				fail(fmt.Sprintf("with the inferred schema, which refused %d rows", refused), err)
			}
		}

		if table.options.NoHeader {
			warned := false
			table.options.NoHeader = false
			table.options.Note = func(note string) { warned = warned || strings.Contains(note, "--no-header") }
			if _, err := proposeWith(table.options, table.file); err == nil && !warned && table.hasFigure() {
				fail("without --no-header", errors.New("a row was taken for the header in silence"))
			}
		}
	}
	t.Logf("%d tables were read whole under a schema made by hand, and %d under an inferred one", byHand, inferred)
	if min(byHand, inferred) < tables*3/4 {
		t.Errorf("of %d tables, too few were accepted", tables)
	}
}
