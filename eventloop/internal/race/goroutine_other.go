//go:build race && !amd64 && !arm64

package race

import (
	"fmt"
	"runtime"
)

// Goroutine returns a number that no other live goroutine has. It takes some microseconds.
func Goroutine() (id uintptr) {
	var header [32]byte
	_, _ = fmt.Sscanf(string(header[:runtime.Stack(header[:], false)]), "goroutine %d", &id)
	return id
}
