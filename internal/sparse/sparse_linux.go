// Package sparse makes holes in files.
package sparse

import (
	"os"

	"golang.org/x/sys/unix"
)

// Discard gives a part of a file back to the file system, where that can be done.
func Discard(file *os.File, offset, size int64) {
	_ = unix.Fallocate(int(file.Fd()), unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, offset, size)
}
