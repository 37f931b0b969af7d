package main

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"github.com/BurntSushi/toml"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/hedgerow-p2p/hedgerow/internal/input"
)

// A configFile holds flags in tables that are named after commands.
type configFile struct {
	path   string
	tables map[*cobra.Command]map[string][]string
	secret bool
}

// readConfig checks the whole file, so that a slip shows at once and not on the
// day that its command runs. Without a path it reads the default file, if any.
func readConfig(root *cobra.Command, path string) (*configFile, error) {
	c := &configFile{path: path, tables: map[*cobra.Command]map[string][]string{}}
	if path == "" {
		folder, _ := os.UserConfigDir()
		if folder == "" {
			return c, nil
		}
		c.path = filepath.Join(folder, "hedgerow", "config.toml")
	}
	text, err := input.ReadFile(c.path)
	// Under sudo, the config folder may be another user's.
	if path == "" && (errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission) && !exists(c.path)) {
		return c, nil
	}
	if err != nil {
		return nil, fmt.Errorf("config file: %w", err)
	}
	if err := input.CheckTOML(text); err != nil {
		return nil, fmt.Errorf("%s: %w", c.path, err)
	}
	var top map[string]any
	if _, err := toml.Decode(text, &top); err != nil {
		// The parser's own words may quote a secret.
		bad, _ := errors.AsType[toml.ParseError](err)
		return nil, fmt.Errorf(`%s: line %d is not TOML, or repeats a key; write key = "value"`, c.path, bad.Position.Line)
	}
	if err := c.add(root, "", top); err != nil {
		return nil, fmt.Errorf("%s: %w", c.path, err)
	}
	if info, err := os.Stat(c.path); c.secret && err == nil && info.Mode()&0o044 != 0 && runtime.GOOS != "windows" {
		fmt.Fprintf(root.ErrOrStderr(), "warning: %q holds a token that others can read; chmod 600 it\n", c.path)
	}
	return c, nil
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

func (c *configFile) add(owner *cobra.Command, prefix string, table map[string]any) error {
	flags, commands := flagsUnder(owner), map[string]*cobra.Command{}
	for _, cmd := range owner.Commands() {
		commands[cmd.Name()] = cmd
	}
	c.tables[owner] = map[string][]string{}
	for _, key := range slices.Sorted(maps.Keys(table)) {
		var err error
		switch inner, isTable := table[key].(map[string]any); {
		case isTable && commands[key] == nil:
			err = fmt.Errorf("unknown table %.40q; %s", prefix+key, input.Suggest(key, slices.Sorted(maps.Keys(commands))))
		case isTable:
			err = c.add(commands[key], prefix+key+".", inner)
		case slices.Contains(typedOnly, key), owner.Flag(key) != nil && isTypedOnly(owner.Flag(key)):
			err = fmt.Errorf("%s%s: --%s can be given only on the command line", prefix, key, key)
		case flags[key] == nil:
			err = fmt.Errorf("unknown key %.40q; %s", prefix+key, input.Suggest(key, slices.Sorted(maps.Keys(flags))))
		default:
			c.secret = c.secret || key == "invite" || key == "follow"
			c.tables[owner][key], err = c.values(flags[key], table[key])
			if err != nil {
				err = fmt.Errorf("%s%s %w", prefix, key, err)
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// flagsUnder returns the flags that a command's table may hold.
func flagsUnder(owner *cobra.Command) map[string]*pflag.Flag {
	flags := map[string]*pflag.Flag{}
	note := func(flag *pflag.Flag) {
		if isSetting(flag) {
			flags[flag.Name] = flag
		}
	}
	eachCommand(owner, func(cmd *cobra.Command) {
		cmd.LocalFlags().VisitAll(note)
		cmd.InheritedFlags().VisitAll(note)
	})
	return flags
}

// values turns a key's value into what would be typed after its flag.
func (c *configFile) values(flag *pflag.Flag, value any) (texts []string, err error) {
	list, isList := value.([]any)
	if !isList {
		list = []any{value}
	} else if _, repeatable := flag.Value.(pflag.SliceValue); !repeatable {
		return nil, errors.New("takes one value, not a list")
	}
	for _, item := range list {
		switch item := item.(type) {
		case string:
			if kind, _ := pflag.UnquoteUsage(flag); kind == "file" || kind == "folder" {
				item = c.resolve(item)
			}
			texts = append(texts, item)
		case bool, int64, float64:
			texts = append(texts, fmt.Sprint(item))
		default:
			return nil, errors.New("takes a string in quotes, a number, true or false")
		}
	}
	return texts, nil
}

// resolve makes a path mean the same wherever the command is run.
func (c *configFile) resolve(path string) string {
	if rest, ok := strings.CutPrefix(path, "~/"); ok {
		if home, err := os.UserHomeDir(); err == nil {
			return filepath.Join(home, rest)
		}
	}
	if path == "" || filepath.IsAbs(path) {
		return path
	}
	return filepath.Join(filepath.Dir(c.path), path)
}

// tablesFor returns a command's tables, the most specific first. The commands
// that use a node share [node], so that they find it or start the same one.
func (c *configFile) tablesFor(cmd *cobra.Command) (tables []map[string][]string) {
	group := cmd
	for ; cmd.HasParent(); cmd = cmd.Parent() {
		tables, group = append(tables, c.tables[cmd]), cmd
	}
	if group.Name() != "keyserver" && group.Name() != "testnet" {
		node, _, _ := cmd.Find([]string{"node"})
		tables = append(tables, c.tables[node])
	}
	return append(tables, c.tables[cmd])
}
