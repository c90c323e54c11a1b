package process

import (
	"crypto/tls"
	"io"
	"net"
	"os"
	"reflect"
	"strconv"
	"time"

	"github.com/caddyserver/caddy/v2"
	"go.uber.org/zap"
)

// A process that retires must let go of its sockets without harm to the next one, which has the same sockets or their paths.

const (
	// goAwayTime lets HTTP/3 tell its clients to reconnect, which Caddy does in the background.
	goAwayTime = 100 * time.Millisecond
	// removalTime is ample for Caddy to close the listeners of a config that it has stopped, also in the background.
	removalTime = 5 * time.Second
)

// keepSocketFiles stops Caddy from removing the files of Unix sockets that it has open. It counts the copies of such a
// socket, and removes the file with the last. Making a copy sets the socket to block for an instant, so no loop may have it.
//
// After a reload that failed, Caddy may be unable to make one. Those files are returned, to be put back.
func keepSocketFiles(addresses []Address) savedFiles {
	var atRisk []Address
	for _, address := range addresses {
		if opened, err := address.Listen(caddy.ActiveContext(), 0, net.ListenConfig{}); err == nil {
			closeKeepingFile(opened.(io.Closer))
		} else {
			atRisk = append(atRisk, address)
		}
	}
	return saveSocketFiles(atRisk)
}

func (saved savedFiles) restoreOnceRemoved() {
	limit := time.Now().Add(removalTime)
	for path := range saved {
		for _, err := os.Lstat(path); err == nil && time.Now().Before(limit); _, err = os.Lstat(path) {
			time.Sleep(pollInterval)
		}
	}
	saved.restore()
}

// closeKeepingFile closes a listener. For a Unix socket of Caddy's, it closes the descriptor inside, so that the copy stays counted.
func closeKeepingFile(opened io.Closer) {
	if outer := reflect.Indirect(reflect.ValueOf(opened)); outer.Kind() == reflect.Struct {
		for _, name := range []string{"Listener", "UnixListener"} {
			if inner := outer.FieldByName(name); inner.IsValid() {
				closeKeepingFile(inner.Interface().(io.Closer))
				return
			}
		}
	}
	_ = opened.Close()
}

// stopReading is for the socket's loop.
func (s *datagramSocket) stopReading() {
	if s.closeOpened(); s.serving != nil {
		s.serving.StopReading()
	}
}

// closeInheritedHTTP3 ends HTTP/3 on each fdgram/ socket. Caddy reads one until its last connection
// ends, and the next process has the very same socket, so each would get some of every client's datagrams.
func closeInheritedHTTP3() {
	for fd := range eachDescriptor {
		address := caddy.NetworkAddress{Network: "fdgram", Host: strconv.Itoa(fd)}
		if !HTTP3IsOpen("fdgram/" + address.Host) {
			continue
		}
		time.Sleep(goAwayTime)
		refuse := &tls.Config{GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) { return nil, ErrUpgrading }}
		shared, err := address.ListenQUIC(caddy.ActiveContext(), 0, net.ListenConfig{}, refuse, nil, nil) // gives the open listener
		if listener, ok := shared.(caddy.Destructor); ok {
			_ = listener.Destruct()
		} else {
			logger.Error("HTTP/3 loses datagrams until the old process exits", zap.Int("descriptor", fd), zap.Error(err))
		}
	}
}
