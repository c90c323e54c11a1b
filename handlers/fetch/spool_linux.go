package fetch

import (
	"os"

	"golang.org/x/sys/unix"
)

// discardBlock gives a block's space back to the file system. Where that cannot be done, the block is still used again.
func discardBlock(file *os.File, offset int64) {
	_ = unix.Fallocate(int(file.Fd()), unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, offset, blockSize)
}
