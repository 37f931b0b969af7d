// Package cluster runs a key server and its members' nodes in one folder, in
// this process or in one process each. Either way they are driven over HTTP.
package cluster

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/gofrs/flock"
	"golang.org/x/sync/errgroup"

	"github.com/hedgerow-p2p/hedgerow/internal/api"
	"github.com/hedgerow-p2p/hedgerow/internal/faults"
	"github.com/hedgerow-p2p/hedgerow/keyserver"
	"github.com/hedgerow-p2p/hedgerow/node"
	"github.com/hedgerow-p2p/hedgerow/node/report"
)

const (
	// anyPort lets the system choose a port on loopback.
	anyPort = "127.0.0.1:0"
	// startTimeout bounds the start of one node or key server.
	startTimeout = time.Minute
	// askTimeout bounds the wait for a frozen node.
	askTimeout = 5 * time.Second
)

// Config describes a cluster.
type Config struct {
	// Dir is an absolute path.
	Dir     string
	Schema  string
	Routing node.Routing
	Gossip  node.Gossip
	// Epoch and Degree are the key server's and the nodes' defaults if zero.
	Epoch  time.Duration
	Degree int
	// Loss is what every link suffers, in each direction.
	Loss faults.Loss
	// Executable is the hedgerow program. If it is empty, all runs in this process.
	Executable string
	// Log gets the warnings of the nodes and the key server.
	Log *slog.Logger
}

// A Cluster is a running network. It is safe for concurrent use.
type Cluster struct {
	// KeyServer answers for the key server's status and schema.
	KeyServer *api.Client
	Admin     *keyserver.Admin

	config Config
	lock   *flock.Flock
	level  slog.LevelVar
	server io.Closer

	mu      sync.Mutex
	nodes   []Node
	running []runner
	// stopped has the names whose latest node has been killed or stopped.
	stopped map[string]bool
	// conditions are those of a node that is added now.
	conditions faults.Conditions
}

// A Node is a member's running node.
type Node struct {
	Name string
	*api.Client
	dir string
}

// Start creates a network in place of any that an earlier cluster left in the
// folder, and starts its key server.
func Start(ctx context.Context, config Config) (*Cluster, error) {
	lock, err := claim(ctx, config.Dir)
	if err != nil {
		return nil, err
	}
	c := &Cluster{config: config, lock: lock, stopped: map[string]bool{}, conditions: faults.Conditions{Loss: config.Loss}}
	c.level.Set(slog.LevelWarn)
	if err := c.startKeyServer(ctx); err != nil {
		return nil, errors.Join(fmt.Errorf("starting the key server: %w", err), c.Close())
	}
	return c, nil
}

func (c *Cluster) startKeyServer(ctx context.Context) error {
	options := keyserver.InitOptions{Schema: c.config.Schema, Epoch: c.config.Epoch}
	if err := keyserver.Init(c.KeyServerDir(), options); err != nil {
		return err
	}
	return c.openKeyServer(ctx)
}

func (c *Cluster) openKeyServer(ctx context.Context) (err error) {
	dir := c.KeyServerDir()
	c.Admin, err = keyserver.OpenAdmin(dir)
	if err != nil {
		return err
	}
	server, err := c.launchKeyServer(ctx, dir)
	if err != nil {
		return err
	}
	c.server = server
	c.KeyServer, err = api.Connect(ctx, dir)
	return err
}

func (c *Cluster) launchKeyServer(ctx context.Context, dir string) (io.Closer, error) {
	log := c.logFor(keyServerFolder)
	if c.config.Executable != "" {
		ctx, cancel := context.WithTimeout(ctx, startTimeout)
		defer cancel()
		return startProcess(ctx, c.config.Executable, []string{"keyserver", "run", "--dir", dir, "--http", anyPort}, dir, "", log)
	}
	// The key server must outlast the nodes, which leave after ctx has ended.
	return keyserver.Start(context.WithoutCancel(ctx), keyserver.Config{Dir: dir, HTTP: anyPort, Log: log})
}

// launchNode returns when a node has joined. One that has run before needs no invite.
func (c *Cluster) launchNode(ctx context.Context, name, dir, invite string) (runner, error) {
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	if c.config.Executable != "" {
		args := []string{"node", "--dir", dir, "--http", anyPort, "--routing", string(c.config.Routing), "--gossip", string(c.config.Gossip), "--faults"}
		if c.config.Degree > 0 {
			args = append(args, "--degree", strconv.Itoa(c.config.Degree))
		}
		return startProcess(ctx, c.config.Executable, args, dir, invite, c.logFor(name))
	}
	return openEmbedded(ctx, node.Config{
		Dir: dir, Invite: invite, HTTP: anyPort, Routing: c.config.Routing, Gossip: c.config.Gossip, Degree: c.config.Degree, Log: c.logFor(name),
	})
}

// Add enrols a member and starts its node.
func (c *Cluster) Add(ctx context.Context, name string, grants keyserver.Grants) (Node, error) {
	return c.AddIn(ctx, name, name, grants)
}

// AddIn is Add for a name that cannot be trusted to name a folder. If the name's node has been killed, the new one
// takes its place, which revokes the old.
func (c *Cluster) AddIn(ctx context.Context, folder, name string, grants keyserver.Grants) (Node, error) {
	c.mu.Lock()
	grants.Replace = c.stopped[name]
	c.mu.Unlock()
	invite, err := c.Admin.Invite(name, grants, time.Hour)
	if err != nil {
		return Node{}, fmt.Errorf("inviting %s: %w", name, err)
	}
	return c.start(ctx, name, filepath.Join(c.config.Dir, nodesFolder, folder), invite)
}

func (c *Cluster) start(ctx context.Context, name, dir, invite string) (Node, error) {
	running, err := c.launchNode(ctx, name, dir, invite)
	if err != nil {
		return Node{}, fmt.Errorf("starting %s: %w", name, err)
	}
	client, err := api.Connect(ctx, dir)
	if err != nil {
		return Node{}, errors.Join(fmt.Errorf("reaching %s: %w", name, err), running.Close())
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	n := Node{name, client, dir}
	c.nodes, c.running = append(c.nodes, n), append(c.running, running)
	delete(c.stopped, name)
	running.suffer(c.conditions)
	return n, nil
}

// EnrolGuest leaves an enrolled member in GuestDir, with no node running.
func (c *Cluster) EnrolGuest(ctx context.Context, grants keyserver.Grants) error {
	invite, err := c.Admin.Invite(guestFolder, grants, time.Hour)
	if err != nil {
		return fmt.Errorf("inviting the guest: %w", err)
	}
	guest, err := c.launchNode(ctx, guestFolder, c.GuestDir(), invite)
	if err != nil {
		return fmt.Errorf("enrolling the guest: %w", err)
	}
	return guest.Close()
}

// KeyServerDir is the folder that takes the admin commands.
func (c *Cluster) KeyServerDir() string { return filepath.Join(c.config.Dir, keyServerFolder) }

// GuestDir is the guest's folder.
func (c *Cluster) GuestDir() string { return filepath.Join(c.config.Dir, guestFolder) }

// Nodes returns those that have been started and not killed or stopped, by name.
func (c *Cluster) Nodes() []Node {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.SortedFunc(slices.Values(c.nodes), func(a, b Node) int { return strings.Compare(a.Name, b.Name) })
}

// Topology merges the seats of all the nodes. It fails if any of them does not answer.
func (c *Cluster) Topology(ctx context.Context) (report.Topology, error) {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	nodes := c.Nodes()
	views := make([]report.Topology, len(nodes))
	var group errgroup.Group
	for i, n := range nodes {
		group.Go(func() (err error) {
			if views[i], err = n.LocalTopology(ctx); err != nil {
				return fmt.Errorf("asking %s for its seats: %w", n.Name, err)
			}
			return nil
		})
	}
	err := group.Wait()
	return report.Merge(views...), err
}

// Close stops the nodes and then the key server. Their folders stay.
func (c *Cluster) Close() error {
	// That their neighbours vanish is no news now.
	c.level.Set(slog.LevelError)
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, running := range c.running {
		running.suffer(faults.Conditions{}) // so that they can say goodbye
	}
	var group errgroup.Group
	for i, running := range c.running {
		group.Go(func() error {
			if err := running.Close(); err != nil {
				return fmt.Errorf("stopping %s: %w", c.nodes[i].Name, err)
			}
			return nil
		})
	}
	err := group.Wait()
	if c.server != nil {
		err = errors.Join(err, c.server.Close())
	}
	return errors.Join(err, c.lock.Unlock())
}

func (c *Cluster) logFor(name string) *slog.Logger {
	return slog.New(levelHandler{c.config.Log.Handler(), &c.level}).With("node", name)
}

// A levelHandler hides the records below a level.
type levelHandler struct {
	slog.Handler
	level slog.Leveler
}

func (h levelHandler) Enabled(ctx context.Context, level slog.Level) bool {
	return level >= h.level.Level() && h.Handler.Enabled(ctx, level)
}

func (h levelHandler) WithAttrs(attrs []slog.Attr) slog.Handler {
	return levelHandler{h.Handler.WithAttrs(attrs), h.level}
}

func (h levelHandler) WithGroup(name string) slog.Handler {
	return levelHandler{h.Handler.WithGroup(name), h.level}
}
