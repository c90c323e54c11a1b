//go:build !linux

package server

import (
	"errors"
	"os"
)

func inheritedFile(Address) (*os.File, error) { return nil, errors.ErrUnsupported }
