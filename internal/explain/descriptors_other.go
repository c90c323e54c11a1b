//go:build !linux

package explain

import "errors"

func forbidDescriptors() error { return errors.ErrUnsupported }
