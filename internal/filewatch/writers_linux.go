package filewatch

import (
	"bytes"
	"encoding/binary"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// writers knows whether a program has written to the file and not yet closed it, as
// curl has during a slow download. Where inotify is not to be had, it knows of none.
type writers struct {
	fd      int
	path    string
	watch   int    // on the directory that really holds the file
	name    string // the file's there
	writing bool
}

func (w *writers) open(path string) {
	w.path = path
	w.fd, _ = unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
	w.follow()
}

func (w *writers) close() { _ = unix.Close(w.fd) }

// follow moves the watch if the path has come to lead elsewhere.
func (w *writers) follow() {
	target, err := filepath.EvalSymlinks(w.path)
	if err != nil {
		target = w.path
	}
	watch, _ := unix.InotifyAddWatch(w.fd, filepath.Dir(target), unix.IN_CREATE|unix.IN_MODIFY|unix.IN_CLOSE_WRITE|unix.IN_MOVED_TO|unix.IN_EXCL_UNLINK)
	if watch != w.watch {
		_, _ = unix.InotifyRmWatch(w.fd, uint32(w.watch))
	}
	if name := filepath.Base(target); watch != w.watch || name != w.name {
		w.watch, w.name, w.writing = watch, name, false
	}
}

// poll also reports whether the file was touched since the last call, which its size and time may not show.
func (w *writers) poll() (touched, writing bool) {
	var buffer [4096]byte
	const maxReads = 1024 // a busy directory may never run dry
	for range maxReads {
		n, err := unix.Read(w.fd, buffer[:])
		if err != nil || n <= 0 {
			break
		}
		for events := buffer[:n]; len(events) > 0; {
			mask, end := binary.NativeEndian.Uint32(events[4:]), unix.SizeofInotifyEvent+binary.NativeEndian.Uint32(events[12:])
			if string(bytes.TrimRight(events[unix.SizeofInotifyEvent:end], "\x00")) == w.name || mask&unix.IN_Q_OVERFLOW != 0 {
				touched, w.writing = true, mask&unix.IN_MODIFY != 0
			}
			events = events[end:]
		}
	}
	w.follow()
	return touched, w.writing
}
