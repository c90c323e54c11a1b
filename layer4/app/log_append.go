package app

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/caddy-ioloop/ioloop/internal/observe"
	"github.com/caddy-ioloop/ioloop/internal/server"
	"github.com/caddy-ioloop/ioloop/layer4"
	"github.com/caddy-ioloop/ioloop/layer4/directive"
)

func (s *Server) parseLogAppend(line directive.Line) error {
	if len(line.Args) != 2 {
		return line.Errorf("takes a key and a value; write for example log_append alpn {l4.tls.proto}, with quotes around a value that has spaces")
	}
	key, value := line.Args[0], line.Args[1]
	if _, taken := s.LogAppend[key]; taken {
		return line.Errorf("%s is given twice; keep one", key)
	}
	if s.LogAppend == nil {
		s.LogAppend = map[string]string{}
	}
	s.LogAppend[key] = value
	return errors.Join(line.CheckArgs(), line.NoBlock())
}

// compileLogFields comes before the server's routes are provisioned, which checks that they provide the placeholders.
func (s *Server) compileLogFields(settings *server.Settings) error {
	if len(s.LogAppend) > 0 && !s.Log {
		return errors.New("log_append adds to the access log, which is off; add the line log")
	}
	for _, key := range slices.Sorted(maps.Keys(s.LogAppend)) {
		value, err := layer4.CompileTemplate(s.LogAppend[key])
		switch {
		case err != nil:
			return fmt.Errorf("log_append %s: %w", key, err)
		case key == "" || s.LogAppend[key] == "":
			return errors.New("log_append has an empty key or value; write for example log_append alpn {l4.tls.proto}")
		case slices.Contains(observe.AccessFields, key):
			return fmt.Errorf("log_append: the access log has a field %s of its own; choose another key", key)
		}
		settings.LogFields = append(settings.LogFields, observe.LogField{Key: key, Value: value})
		settings.Logged = append(settings.Logged, value...)
	}
	return nil
}
