package main

import (
	"io"
	"strings"
	"testing"
	"time"

	"golang.org/x/text/encoding/unicode"

	"github.com/hedgerow-p2p/hedgerow/internal/records"
)

func TestFromASpreadsheetToASubscriber(t *testing.T) {
	s := newSandbox(t)
	s.write("prices.csv", "Preise\r\n\r\nZeit;Ort;Preis [\x80]\r\n13.07.2023 06:00;K\xf6ln;1,234\r\n14.07.2023 06:00;Bonn;-\r\n15.07.2023 06:00;Bonn;7\r\n")
	s.start("schema", "infer", "prices", "prices.csv").exits(exitFailed).says("--encoding windows-1252").printed()
	s.start("schema", "infer", "prices", "prices.csv", "--encoding", "windows-1252").exits(exitFailed).
		says(`line 4: field "Preis [€]": "1,234"`).says("--decimal comma").printed()
	s.start("schema", "infer", "prices", "prices.csv", "--decimal", "dot").exits(exitUsage)
	file := []string{"prices", "prices.csv", "--decimal", "comma", "--encoding", "windows-1252"}
	inferred := s.start(append([]string{"schema", "infer"}, file...)...).exits(exitDone).stdout.String()

	// The time becomes fit for grants, and the file is saved as PowerShell would.
	source := strings.Replace(inferred, `"time", use = "filter"`, `"time", min = 2023-01-01, max = 2024-01-01, step = "1d"`, 1)
	wide, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(source)
	s.write("prices.toml", wide)
	s.start("keyserver", "init", "--dir", "ks", "--schema", "prices.toml").exits(exitDone)
	s.start("schema", "show", "--dir", "ks", "--json").exits(exitDone).prints(`"min": "2023-01-01"`)
	s.start("keyserver", "run", "--dir", "ks").says("ready: ")

	sub := s.member("alice", "--subscribe", `prices: Zeit < "2023-07-15"`)("sub", "prices", "--count", "2").says("ready")
	s.member("bob", "--publish", "prices")(append([]string{"pub"}, file...)...).exits(exitDone)
	sub.exits(exitDone).printed(
		`{"Zeit":"2023-07-13T06:00:00","Ort":"Köln","Preis [€]":1.234}`, `{"Zeit":"2023-07-14T06:00:00","Ort":"Bonn","Preis [€]":null}`)
	s.start("schema", "show", "--dir", "alice").exits(exitDone).prints(source)
}

func TestWrappedAndHeaderlessFilesReachASubscriber(t *testing.T) {
	s := newSandbox(t)
	s.write("feed.json", `{"ttl": 5, "data": {"stations": [{"bikes": 3, "docks": [{"bikes": 1}]}, {"bikes": 4}]}}`)
	s.write("log.csv", "2024-01-01T00:00:00Z,north,4.5\n2024-01-01T01:00:00Z,south,5\n")
	s.start("schema", "infer", "stations", "feed.json").exits(exitFailed).says("--records data.stations").printed()
	s.start("schema", "infer", "log", "log.csv").exits(exitFailed).says("--no-header").printed()
	s.start("schema", "infer", "log", "log.csv", "--no-header", "--records", "a").exits(exitUsage)
	stations := s.start("schema", "infer", "stations", "feed.json", "--records", "data.stations").exits(exitDone)
	log := s.start("schema", "infer", "log", "log.csv", "--no-header").exits(exitDone)
	s.write("schema.toml", stations.stdout.String()+log.stdout.String())
	s.start("keyserver", "init", "--dir", "ks", "--schema", "schema.toml").exits(exitDone)
	s.start("keyserver", "run", "--dir", "ks").says("ready: ")

	alice := s.member("alice", "--subscribe", "stations", "--publish", "stations", "--subscribe", "log", "--publish", "log")
	alice("node").says("ready")
	sub := alice("sub", "stations", "--ordered", "--count", "2").says("ready")
	alice("pub", "stations", "feed.json").exits(exitFailed).says("--records data.stations")
	alice("pub", "stations", "feed.json", "--records", "data.stations").exits(exitDone)
	sub.exits(exitDone).printed(`{"bikes": 3, "docks": [{"bikes": 1}]}`, `{"bikes": 4}`)

	sub = alice("sub", "log", "--ordered", "--count", "1").says("ready")
	alice("pub", "log", "log.csv").exits(exitFailed).says("--no-header")
	alice("pub", "log", "log.csv", "--no-header").exits(exitDone)
	sub.exits(exitDone).printed(`{"column 1":"2024-01-01T00:00:00Z","column 2":"north","column 3":4.5}`)
}

func TestProgressGivesWayToMessages(t *testing.T) {
	var screen strings.Builder
	m := &fileMeter{terminal: &screen, stderr: &screen}
	file := m.follow(strings.NewReader(strings.Repeat("a", 4000)), 4000)
	_, _ = io.CopyN(io.Discard, file, 1000)
	m.due = time.Time{}
	_, _ = io.CopyN(io.Discard, file, 1000)
	_, _ = io.WriteString(m, "warning\n")
	m.stop()
	if got := screen.String(); got != "\r50% of 4.0 kB\r             \rwarning\n" {
		t.Errorf("the screen has %q", got)
	}
}

func TestTheMeterMovesAfterTheFileIsRead(t *testing.T) {
	var screen strings.Builder
	m := &fileMeter{terminal: &screen, stderr: &screen}
	input := records.Options{Records: records.TopLevel}.ReadJSON(m.follow(strings.NewReader("{}\n{}\n"), 6), nil)
	for _, err := range m.count(input) {
		if err != nil {
			t.Fatal(err)
		}
		m.due = time.Time{}
	}
	if want := "record 2; read 100% of 6 B"; !strings.HasSuffix(screen.String(), want) {
		t.Errorf("the screen has %q, want %q", screen.String(), want)
	}
}

func TestInferSpeaksPlainly(t *testing.T) {
	s := newSandbox(t)
	s.write("one.json", `{"ms": 1700000000001}`)
	s.start("schema", "infer", "t", "one.json").exits(exitDone).prints("from 1 record.").prints("Always 1700000000001.")
	s.start("schema", "infer", "t", "one.json", "--only", "id").exits(exitUsage).says("choose from ms")
	s.start("schema", "infer", "one.json").exits(exitUsage).says("a name for the event type")
}
