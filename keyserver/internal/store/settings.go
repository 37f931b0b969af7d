package store

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/hedgerow-p2p/hedgerow/credentials/schema"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/fault"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/policy"
)

// settingsBucket holds one policy.Settings, under settingsKey.
const (
	settingsBucket = "settings"
	settingsKey    = "network"
)

// Settings returns the network's settings. Use [DB.Change] to alter them.
func (t Tx) Settings() (*policy.Settings, error) {
	s, _, err := t.upgradedSettings()
	return s, err
}

// upgradedSettings also reports whether what is stored is still of an earlier version.
func (t Tx) upgradedSettings() (s *policy.Settings, outdated bool, err error) {
	s, err = get[policy.Settings](t, settingsBucket, settingsKey)
	if err != nil {
		return nil, false, err
	}
	if s == nil {
		return nil, false, fault.Damaged(t.path(), errors.New("it has no settings"))
	}
	outdated, err = t.upgrade(s)
	if err != nil {
		return nil, false, t.damagedIn(settingsBucket, err)
	}
	return s, outdated, nil
}

// Revise stores the settings, which fn may alter, under a new revision.
func (t Tx) Revise(now time.Time, fn func(*policy.Settings) error) error {
	settings, err := t.Settings()
	if err != nil {
		return err
	}
	if err := fn(settings); err != nil {
		return err
	}
	// Revisions follow the clock, so that a restored state is ahead of the one that was lost.
	settings.Revision = max(settings.Revision+1, uint64(max(now.UnixMilli(), 0)))
	return t.PutSettings(settings)
}

// StoredSettings returns the settings as they are stored, which is quick to compare. It is valid only during the transaction.
func (t Tx) StoredSettings() []byte { return t.bucket(settingsBucket).Get([]byte(settingsKey)) }

// PutSettings stores them as they are. Changes at the primary go through Revise.
func (t Tx) PutSettings(s *policy.Settings) error { return put(t, settingsBucket, settingsKey, s) }

// Schema parses the schema in the settings. It was valid when it was stored, so an error means damage.
func (t Tx) Schema(s *policy.Settings) (*schema.Schema, error) { return loadSchema(t.path(), s) }

func loadSchema(path string, s *policy.Settings) (*schema.Schema, error) {
	loaded, err := schema.Load(s.Schema, s.SchemaHistory)
	if err != nil {
		return nil, fault.Damaged(path, err)
	}
	return loaded, nil
}

// Rules parses the rules in the settings. They were valid when they were stored, so an error means damage.
func (t Tx) Rules(s *policy.Settings) ([]policy.Rule, error) {
	var types *schema.Schema
	if slices.ContainsFunc(s.Rules, policy.Grant.MayBeTemplate) {
		var err error
		if types, err = t.Schema(s); err != nil {
			return nil, err
		}
	}
	rules := make([]policy.Rule, len(s.Rules))
	for i, g := range s.Rules {
		r, err := policy.ParseRule(g, types)
		if err != nil {
			return nil, fault.Damaged(t.path(), fmt.Errorf("rule %d: %w", g.ID, err))
		}
		rules[i] = r
	}
	return rules, nil
}
