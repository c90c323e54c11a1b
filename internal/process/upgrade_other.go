//go:build !linux

package process

import (
	"errors"
	"os"
)

// Upgrade needs Linux.
func Upgrade(UpgradeOptions) (Upgraded, error) { return Upgraded{}, errors.ErrUnsupported }

// TakeOver needs Linux.
func TakeOver(_, _ string) error { return errors.ErrUnsupported }

func inheritedFile(Address) (*os.File, error) { return nil, errors.ErrUnsupported }
