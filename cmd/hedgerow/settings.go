package main

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

const (
	// presetMark annotates a flag that was set, but not typed.
	presetMark = "preset"
	// typedOnlyMark annotates a flag that can only be typed, although other commands have a setting of its name.
	typedOnlyMark = "typed only"
)

var (
	// typedOnly flags grant, destroy or name one thing. A forgotten variable must
	// not do that for every later command.
	typedOnly = []string{
		"help", "version", "config", "no-config", "message", "event", "fingerprint", "force", "replace",
		"publish", "subscribe", "relay", "observer", "attr", "unset", "if", "exec", "idempotency-key", "metrics",
		"admin", "scope", "prune", "reinvite", "verify",
	}
	// neverEmpty flags would, for want of a shell variable, act on another network, give too much power or leave a key unsealed.
	neverEmpty = []string{"dir", "url", "tpm", "as", "scope"}
	// rivals say the same thing in different ways, so one overrides the others.
	rivals = [][]string{{"invite", "invite-file", "partner"}, {"follow", "follow-file"}, {"dir", "url"}, {"token", "token-file"}}
	// readByCommands have variables that are mere defaults, and at times ignored.
	readByCommands = []string{"dir", "invite", "follow", "token"}
	addressLists   = []string{"listen", "announce", "bootstrap", "allow-origin"}
)

func isSetting(flag *pflag.Flag) bool { return !flag.Hidden && !isTypedOnly(flag) }

func isTypedOnly(flag *pflag.Flag) bool {
	return slices.Contains(typedOnly, flag.Name) || flag.Annotations[typedOnlyMark] != nil
}

func wasTyped(flag *pflag.Flag) bool { return flag.Changed && flag.Annotations[presetMark] == nil }

func variableOf(flag string) string {
	return "HEDGEROW_" + strings.ToUpper(strings.ReplaceAll(flag, "-", "_"))
}

// addSettings lets flags come from the environment and a config file.
func addSettings(root *cobra.Command) {
	root.PersistentFlags().String("config", "", "TOML `file` of flags (default $HEDGEROW_CONFIG, else hedgerow/config.toml in your config folder)")
	root.PersistentFlags().Bool("no-config", false, "take no flags from that file or from HEDGEROW_FLAG variables")
	root.PersistentPreRunE = func(cmd *cobra.Command, _ []string) error {
		// Help and completion must work while the file is broken.
		if cmd.RunE == nil || cmd.HasParent() && cmd.Parent().Name() == "completion" {
			return nil
		}
		for _, name := range neverEmpty {
			if flag := cmd.Flags().Lookup(name); flag != nil && flag.Changed && flag.Value.String() == "" {
				return usageError(fmt.Errorf("--%s is empty; give it a value, or leave it out", name))
			}
		}
		if err := applySettings(cmd); err != nil {
			return usageError(err)
		}
		return nil
	}
}

// applySettings fills in the flags that were not typed.
func applySettings(cmd *cobra.Command) error {
	flags := cmd.Flags()
	if off, _ := flags.GetBool("no-config"); off {
		return nil
	}
	path, _ := flags.GetString("config")
	file, err := readConfig(cmd.Root(), cmp.Or(path, os.Getenv(variableOf("config"))))
	if err != nil {
		return err
	}
	s := settler{flags: flags}
	flags.Visit(func(flag *pflag.Flag) { s.settle(flag.Name) })
	err = s.apply(environment(flags), func(name string) string { return "$" + variableOf(name) })
	for _, name := range readByCommands {
		if os.Getenv(variableOf(name)) != "" {
			s.settle(name)
		}
	}
	for _, table := range file.tablesFor(cmd) {
		err = cmp.Or(err, s.apply(table, func(name string) string { return file.path + ": " + name }))
	}
	return err
}

func environment(flags *pflag.FlagSet) map[string][]string {
	values := map[string][]string{}
	flags.VisitAll(func(flag *pflag.Flag) {
		switch text := os.Getenv(variableOf(flag.Name)); {
		case text == "", slices.Contains(readByCommands, flag.Name):
		case slices.Contains(addressLists, flag.Name):
			values[flag.Name] = strings.Fields(strings.ReplaceAll(text, ",", " "))
		default:
			values[flag.Name] = []string{text}
		}
	})
	return values
}

// A settler sets each flag from the first source that has it.
type settler struct {
	flags   *pflag.FlagSet
	settled []string
}

func (s *settler) settle(name string) {
	s.settled = append(s.settled, name)
	for _, group := range rivals {
		if slices.Contains(group, name) {
			s.settled = append(s.settled, group...)
		}
	}
}

func (s *settler) apply(values map[string][]string, source func(name string) string) (err error) {
	s.flags.VisitAll(func(flag *pflag.Flag) {
		if !isSetting(flag) || slices.Contains(s.settled, flag.Name) {
			return
		}
		for _, text := range values[flag.Name] {
			// The flag's own error would quote the value, which may be a misplaced secret.
			if s.flags.Set(flag.Name, text) != nil && err == nil {
				err = fmt.Errorf("%s is not a valid %s; see --%s in the help", source(flag.Name), flag.Value.Type(), flag.Name)
			}
			_ = s.flags.SetAnnotation(flag.Name, presetMark, []string{})
		}
	})
	for name := range values {
		s.settle(name)
	}
	return err
}
