package upgrade

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"go.uber.org/zap"

	"github.com/caddy-ioloop/ioloop/internal/caddycompat"
	"github.com/caddy-ioloop/ioloop/internal/server"
)

// socketFiles maps the paths of Caddy's own Unix sockets to second links to the same files. The new
// process binds those paths again, and if it then fails, our sockets would be unreachable.
type socketFiles map[string]string

// saveSocketFiles passes over the sockets that the new process is handed.
func saveSocketFiles(handed []server.HandedSocket, log *zap.Logger) (socketFiles, error) {
	const warning = "if this upgrade fails, it may leave a Unix socket unreachable until a restart"
	names, err := caddycompat.UnixSockets()
	if err != nil {
		log.Warn(warning, zap.Error(err))
	}
	saved := socketFiles{}
	for _, name := range names {
		path, _ := filepath.Abs(name)
		if slices.ContainsFunc(handed, func(s server.HandedSocket) bool { return s.Path == name || s.Path == path }) {
			continue
		}
		if strings.HasPrefix(name, "@") {
			saved.discard()
			return nil, fmt.Errorf("Caddy's abstract socket %s cannot be bound a second time; give it a path or an fd/ address, or restart Caddy instead", name) //nolint:staticcheck // a proper name
		}
		link := path + ".old-" + strconv.Itoa(os.Getpid())
		if err := os.Link(path, link); err == nil {
			saved[path] = link
		} else if !errors.Is(err, os.ErrNotExist) {
			log.Warn(warning, zap.Error(err))
		}
	}
	return saved, nil
}

func (saved socketFiles) restore(log *zap.Logger) {
	defer saved.discard() // renaming leaves a link to the same file
	for path, link := range saved {
		if err := os.Rename(link, path); err != nil {
			log.Error("cannot put back the file of a Unix socket", zap.Error(err))
		}
	}
}

func (saved socketFiles) discard() {
	for _, link := range saved {
		_ = os.Remove(link)
	}
}
