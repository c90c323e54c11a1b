//go:build race && (amd64 || arm64)

package race

// Goroutine returns a number that no other live goroutine has: the address of the runtime's record of it.
func Goroutine() uintptr
