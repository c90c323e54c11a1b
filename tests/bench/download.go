package main

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"os"
	"strconv"
	"strings"
	"sync"
)

const (
	downloadSize = 50 * mb
	checkedStart = 16 * kb // as much of a download as its client checks
	// The file that a download repeats stays in the processor's cache, and so costs the load little.
	sourceSize = mb
)

var downloadSource = sync.OnceValue(func() []byte { return randomBytes(sourceSize) })

// serveDownloads answers each line, which is a size, with that many bytes in the frame that fetch would give them.
// It answers fetch's own request for /items/<size> in HTTP.
func (r *rig) serveDownloads(conn net.Conn) {
	r.echoing.Add(1)
	defer r.echoing.Add(-1)
	for in := bufio.NewScanner(conn); in.Scan(); {
		line, head, tail := in.Text(), "200 %d\n", "\n"
		if target, isHTTP := strings.CutPrefix(line, "GET /items/"); isHTTP {
			line, head, tail = strings.TrimSuffix(target, " HTTP/1.1"), "HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n", ""
			for in.Scan() && in.Text() != "" {
				continue
			}
		}
		size, err := strconv.Atoi(line)
		if err != nil {
			return
		}
		_, _ = fmt.Fprintf(conn, head, size) // The next write reports a failure.
		if r.sendBody(conn, size) != nil {
			return
		}
		_, _ = io.WriteString(conn, tail)
	}
}

// sendBody uses sendfile, so that the load outruns every subject.
func (r *rig) sendBody(conn net.Conn, size int) error {
	source, err := os.Open(r.path("download"))
	if err != nil {
		return err
	}
	defer source.Close()
	for ; size > 0; size -= sourceSize {
		if _, err := source.Seek(0, io.SeekStart); err != nil {
			return err
		}
		if _, err := io.CopyN(conn, source, int64(min(size, sourceSize))); err != nil {
			return err
		}
	}
	return nil
}

// startDownload asks for so many bytes, and reads and checks their start.
func startDownload(conn net.Conn, size int) error {
	if _, err := fmt.Fprintln(conn, size); err != nil {
		return err
	}
	want := append(fmt.Appendf(nil, "200 %d\n", size), downloadSource()[:min(size, checkedStart)]...)
	if size <= checkedStart {
		want = append(want, '\n')
	}
	return expect(io.LimitReader(conn, int64(len(want))), make([]byte, len(want)), want)
}
