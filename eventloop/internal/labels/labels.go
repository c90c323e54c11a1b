// Package labels reads a goroutine's profile labels, which runtime/pprof can only set.
package labels

import (
	"context"
	"reflect"
	"runtime/pprof"
	"unsafe"
)

// The runtime promises to keep this function for packages that link to it: see go.dev/issue/67401.
//
//go:linkname goroutineLabels runtime/pprof.runtime_getProfLabel
func goroutineLabels() unsafe.Pointer

// Current returns a context that has the calling goroutine's labels.
func Current() context.Context {
	set := goroutineLabels()
	if set == nil {
		return context.Background()
	}
	return labelled{pprof.WithLabels(context.Background(), pprof.Labels()), set}
}

// A labelled context has set in place of its parent's only value, whose key and type are private to pprof.
type labelled struct {
	context.Context
	set unsafe.Pointer
}

func (c labelled) Value(key any) any {
	value := reflect.ValueOf(c.Context.Value(key))
	if value.Kind() != reflect.Pointer {
		return nil
	}
	return reflect.NewAt(value.Type().Elem(), c.set).Interface()
}
