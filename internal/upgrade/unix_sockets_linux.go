package upgrade

import (
	"os"
	"path/filepath"
	"slices"
	"strings"

	"go.uber.org/zap"
	"golang.org/x/sys/unix"

	"github.com/caddy-ioloop/ioloop/internal/caddycompat"
	"github.com/caddy-ioloop/ioloop/internal/server"
	"github.com/caddy-ioloop/ioloop/internal/sockfd"
)

// handOutUnixSockets returns the keys and descriptors of those that Caddy has bound, other than for our servers.
// Two processes cannot both bind one, as they can a port.
func handOutUnixSockets(ours []server.HandedSocket, log *zap.Logger) (keys []string, descriptors []int) {
	sockets, err := caddycompat.UnixSockets()
	if err != nil {
		log.Warn("if this upgrade fails, it may leave a Unix socket unreachable until a restart", zap.Error(err))
	}
	wanted := map[any]string{}
	for _, socket := range sockets {
		path, _ := filepath.Abs(socket.Name)
		_, err := os.Stat(path)
		isReachable := err == nil || strings.HasPrefix(socket.Name, "@") // or else binding it again mends it
		isOurs := slices.ContainsFunc(ours, func(s server.HandedSocket) bool { return s.Path == socket.Name || s.Path == path })
		if isReachable && !isOurs {
			wanted[socket.Name] = socket.Key
		}
	}
	// The copy that Caddy remembers may be that of a failed reload, which is closed.
	for fd := range eachDescriptor {
		if len(wanted) == 0 {
			break
		}
		name := portOrPath(fd)
		key, isWanted := wanted[name]
		if isWanted && (sockfd.Option(fd, unix.SO_ACCEPTCONN) != 0 || sockfd.Option(fd, unix.SO_TYPE) == unix.SOCK_DGRAM) {
			keys, descriptors = append(keys, key), append(descriptors, fd)
			delete(wanted, name)
		}
	}
	return keys, descriptors
}

// closeUnixSockets leaves the new clients of some of Caddy's to the next process.
func closeUnixSockets(names addressSet) {
	sockets, _ := caddycompat.UnixSockets() // handing out has warned
	for _, socket := range sockets {
		if names[socket.Name] {
			_ = socket.Close()
		}
	}
}
