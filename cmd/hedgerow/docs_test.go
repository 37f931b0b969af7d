package main

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

var flagInText = regexp.MustCompile(`--[a-z][a-z-]*`)

func readDocs(t *testing.T, pattern string) (text string) {
	t.Helper()
	paths, _ := filepath.Glob("../../docs/" + pattern)
	for _, path := range paths {
		page, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		text += string(page)
	}
	return text
}

func TestDocsMatchTheCommands(t *testing.T) {
	page := readDocs(t, "commands.md")
	onPage, anywhere := flagInText.FindAllString(page, -1), flagInText.FindAllString(readDocs(t, "*.md"), -1)
	existing := []string{"--help", "--version"}
	eachCommand(newRootCommand(), func(cmd *cobra.Command) {
		name := strings.TrimPrefix(cmd.CommandPath(), "hedgerow ")
		if cmd.Runnable() && !regexp.MustCompile("`"+name+"[ `]").MatchString(page) {
			t.Errorf("docs/commands.md lacks `%s`", name)
		}
		documented, where := anywhere, "docs"
		if slices.Contains([]string{"node", "pub", "sub", "status", "doctor"}, name) {
			documented, where = onPage, "docs/commands.md"
		}
		cmd.LocalFlags().VisitAll(func(flag *pflag.Flag) {
			existing = append(existing, "--"+flag.Name)
			// The simulator's many knobs are left to its help.
			if !flag.Hidden && flag.Shorthand == "" && !strings.HasPrefix(name, "testnet sim") && !slices.Contains(documented, "--"+flag.Name) {
				t.Errorf("%s lacks --%s of %s", where, flag.Name, name)
			}
		})
	})
	for _, flag := range onPage {
		if !slices.Contains(existing, flag) {
			t.Errorf("docs/commands.md has %s, which no command takes", flag)
		}
	}
}
