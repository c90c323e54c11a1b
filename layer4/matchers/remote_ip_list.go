package matchers

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"sync/atomic"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"
	"go.uber.org/zap"

	"github.com/caddy-ioloop/ioloop/internal/filewatch"
	"github.com/caddy-ioloop/ioloop/internal/root"
	"github.com/caddy-ioloop/ioloop/layer4"
	"github.com/caddy-ioloop/ioloop/layer4/netaddr"
)

// RemoteIPList matches the client's address with a list in a file, and follows the file's changes. It waits for no input.
type RemoteIPList struct {
	// File has an address, a CIDR range or first-last on each line, and perhaps a count after it. A # or a ; starts a comment.
	File string `json:"remote_ip_file"`

	list  *addressList
	lists *addressLists
}

// addressLists are shared by path, so that a reload neither reads a list again nor loses the last good one.
type addressLists struct{ *caddy.UsagePool }

func newAddressLists(*root.Root) *addressLists { return &addressLists{caddy.NewUsagePool()} }

type addressList struct {
	path    string
	ranges  atomic.Pointer[netaddr.Ranges]
	watcher *filewatch.Watcher
}

// CaddyModule implements caddy.Module.
func (*RemoteIPList) CaddyModule() caddy.ModuleInfo {
	return moduleInfo[RemoteIPList]("remote_ip_list")
}

const listExample = "/etc/caddy/banned.txt"

// Provision implements caddy.Provisioner.
func (m *RemoteIPList) Provision(ctx caddy.Context) error {
	layer4.Restrict(ctx, byAddress)
	path, err := layer4.ExpandGlobals(m.File)
	if err != nil {
		return err
	}
	if path == "" {
		return errors.New("there is no file; write for example " + listExample)
	}
	path, err = filepath.Abs(path)
	if err != nil {
		return err
	}
	m.lists = root.Get(root.Of(ctx), newAddressLists)
	list, _, err := m.lists.LoadOrNew(path, func() (caddy.Destructor, error) { return watchList(path) })
	if errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("%w; create the file, which may be empty", err)
	}
	m.list, _ = list.(*addressList)
	return err
}

func watchList(path string) (caddy.Destructor, error) {
	list := &addressList{path: path}
	var err error
	list.watcher, err = filewatch.Start(path, list.load, func(problem error) {
		layer4.Log().Warn("remote_ip_list keeps its last list", zap.String("file", path), zap.Error(problem))
	})
	if err != nil {
		return nil, err
	}
	return list, nil
}

// Destruct implements caddy.Destructor.
func (list *addressList) Destruct() error {
	list.watcher.Stop()
	return nil
}

func (list *addressList) load(content []byte) error {
	prefixes, err := parseAddressList(content)
	if err != nil {
		return fmt.Errorf("%s:%w", list.path, err)
	}
	if list.ranges.Swap(new(netaddr.NewRanges(prefixes))) != nil {
		layer4.Log().Info("remote_ip_list has read its changed file", zap.String("file", list.path), zap.Int("ranges", len(prefixes)))
	}
	return nil
}

// Cleanup implements caddy.CleanerUpper. Clients that outlive the config go on with the list as it was.
func (m *RemoteIPList) Cleanup() (err error) {
	if m.list != nil {
		_, err = m.lists.Delete(m.list.path)
	}
	return err
}

// Match implements layer4.Matcher.
func (m *RemoteIPList) Match(c *layer4.Client, _ []byte) layer4.Verdict {
	return verdictOf(m.list.ranges.Load().Contains(c.RemoteAddr().Addr()))
}

// MatchesDatagrams implements layer4.DatagramMatcher.
func (*RemoteIPList) MatchesDatagrams() {}

// UnmarshalCaddyfile reads `remote_ip_list <file>`.
func (m *RemoteIPList) UnmarshalCaddyfile(d *caddyfile.Dispenser) error {
	line, err := readLine(d)
	if err == nil {
		m.File, err = line.Arg(listExample)
	}
	return err
}

var (
	_ caddy.Provisioner  = (*RemoteIPList)(nil)
	_ caddy.CleanerUpper = (*RemoteIPList)(nil)
)
