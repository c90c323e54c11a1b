//go:build !linux

package fetch

import "os"

func discardBlock(*os.File, int64) {}
