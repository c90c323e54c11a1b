//go:build !linux

package filewatch

// writers knows of no program that is writing to the file.
type writers struct{}

func (*writers) open(string)                   {}
func (*writers) close()                        {}
func (*writers) poll() (touched, writing bool) { return false, false }
