//go:build !linux

package sparse

import "os"

// Discard does nothing here.
func Discard(*os.File, int64, int64) {}
