package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"
)

var (
	// A block is commands, or a file whose name ends the text before it.
	guideBlock = regexp.MustCompile("(?s)(?:`([a-z.]+)`:\n\n```toml|```console)\n(.*?)```")
	jobControl = regexp.MustCompile(`^(kill|wait) %(\d); `)
)

// A terminal runs a guide's commands, each in a shell of its own so that it can
// wait for what a background job prints.
type terminal struct {
	sandbox
	exports string
	jobs    []*process
}

func TestAdministrationGuide(t *testing.T) {
	term := &terminal{sandbox: newSandbox(t), exports: `export PATH="$HOME:/usr/bin:/bin"; `}
	page, err := os.ReadFile("../../docs/administration.md")
	if err != nil {
		t.Fatal(err)
	}
	self, err := os.Executable()
	if err == nil {
		err = os.Symlink(self, filepath.Join(term.dir, "hedgerow"))
	}
	if err != nil {
		t.Fatal(err)
	}
	for _, block := range guideBlock.FindAllStringSubmatch(string(page), -1) {
		if name := block[1]; name != "" {
			term.write(name, block[2])
			continue
		}
		for _, step := range strings.Split("\n"+block[2], "\n$ ")[1:] {
			command, shown, _ := strings.Cut(step, "\n")
			term.enter(command, shown)
		}
	}
	if len(term.jobs) != 5 {
		t.Errorf("the guide started %d jobs, not two key servers and three subscribers", len(term.jobs))
	}
}

func (term *terminal) enter(command, shown string) {
	if strings.HasPrefix(command, "export ") {
		term.exports += command + "; "
		return
	}
	if match := jobControl.FindStringSubmatch(command); match != nil {
		number, _ := strconv.Atoi(match[2])
		status, _ := strconv.Atoi(strings.TrimSpace(shown))
		job := term.jobs[number-1]
		if match[1] == "kill" {
			job.signal(syscall.SIGTERM)
		}
		job.exits(status)
		return
	}
	command, background := strings.CutSuffix(command, " &")
	if background {
		command = "exec " + command
	}
	p := term.startWith(func(cmd *exec.Cmd) {
		cmd.Path, cmd.Args = "/bin/sh", []string{"sh", "-c", term.exports + command}
		cmd.Stdout = cmd.Stderr
	})
	if background {
		term.jobs = append(term.jobs, p.says("ready"))
	} else {
		p.exits(exitDone)
	}
	if !asShown(shown).MatchString(p.stderr.String()) {
		p.fail("did not print\n" + shown)
	}
}

// asShown matches output that has these lines in this order, however spaced.
func asShown(shown string) *regexp.Regexp {
	pattern := "(?m)"
	for line := range strings.Lines(shown) {
		words := strings.Fields(strings.ReplaceAll(regexp.QuoteMeta(line), "…", ".*"))
		pattern += "^ *" + strings.Join(words, " +") + "$(?s:.*)"
	}
	return regexp.MustCompile(pattern)
}
