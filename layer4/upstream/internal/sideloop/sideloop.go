// Package sideloop starts the loops that work for pools, and run no handlers.
package sideloop

import (
	"errors"

	"go.uber.org/zap"

	"github.com/caddy-ioloop/ioloop/eventloop"
)

// Start starts a loop that lasts until the process exits. Its errors are logged with the given message,
// but for slow callbacks: going through many upstreams is one.
func Start(log *zap.Logger, message string) (*eventloop.Loop, error) {
	report := func(err error) {
		if _, slow := errors.AsType[*eventloop.SlowCallbackError](err); !slow {
			log.Error(message, zap.Error(err))
		}
	}
	loop, err := eventloop.New(eventloop.Options{Report: report, Blocked: func(string) {}})
	if err == nil {
		go loop.Run()
	}
	return loop, err
}
