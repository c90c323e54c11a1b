package app

import (
	"encoding/json"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"
	"github.com/caddyserver/caddy/v2/caddyconfig/httpcaddyfile"

	"github.com/caddy-ioloop/ioloop/internal/observe"
	"github.com/caddy-ioloop/ioloop/internal/server"
	"github.com/caddy-ioloop/ioloop/layer4/directive"
)

func init() { httpcaddyfile.RegisterGlobalOption(appID, parseGlobalOption) }

// parseGlobalOption adds one ioloop block to those before it.
func parseGlobalOption(d *caddyfile.Dispenser, earlier any) (any, error) {
	app := new(App)
	if earlier, ok := earlier.(httpcaddyfile.App); ok {
		if err := json.Unmarshal(earlier.Value, app); err != nil {
			return nil, err
		}
	}
	if err := app.UnmarshalCaddyfile(d); err != nil {
		return nil, err
	}
	config, err := json.Marshal(app)
	return httpcaddyfile.App{Name: appID, Value: config}, err
}

// UnmarshalCaddyfile reads the global option:
//
//	ioloop {
//		loops <n>
//		grace_period <duration>
//		cluster <name>
//		pool <name> [<address>...] {
//			<the options of proxy>
//		}
//		<address>... {
//			name <text>
//			idle_timeout <duration>
//			max_connections <n>
//			max_connections_per_ip <n>
//			max_connection_rate <n>/<s|m|h> [<burst>]
//			max_connection_rate_per_ip <n>/<s|m|h> [<burst>]
//			ban_for <duration>
//			log
//			log_append <key> <value>
//			<routes, as Router.ParseBlock reads them>
//		}
//	}
func (a *App) UnmarshalCaddyfile(d *caddyfile.Dispenser) error {
	app := directive.Read(d)
	if len(app.Args) > 0 {
		return app.Errorf("takes no arguments; put %s inside its block", app.Args[0])
	}
	options := directive.Options{
		"loops":   directive.Count(&a.Loops),
		"cluster": directive.String(&a.Cluster),
		"pool":    a.parsePool,
		"grace_period": directive.Value(&a.GracePeriod, "a duration", "4s", func(text string) (*caddy.Duration, bool) {
			period, err := caddy.ParseDuration(text)
			return new(caddy.Duration(period)), err == nil && period >= 0
		}),
	}
	inEarlierBlock := map[string]bool{"loops": a.Loops != 0, "grace_period": a.GracePeriod != nil, "cluster": a.Cluster != ""}
	for _, line := range app.Block() {
		var err error
		switch parse, isOption := options[line.Name]; {
		case inEarlierBlock[line.Name]:
			err = line.Errorf("is given twice, here and in another ioloop block; keep one")
		case isOption:
			err = parse(line)
		case directive.IsRouting(line.Name), isHandler(line.Name):
			err = line.Errorf("belongs in a server's block; write for example :9000 { %s ... }", line.Name)
		case !strings.ContainsAny(line.Name, ":/.{0123456789") && len(line.Block()) == 0:
			err = line.Errorf("not an address or an option of ioloop; %s",
				directive.Suggest(line.Name, slices.Collect(maps.Keys(options))))
		default:
			err = a.parseServer(line)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func isHandler(name string) bool {
	_, err := caddy.GetModule("ioloop.handlers." + name)
	return err == nil
}

func (a *App) parseServer(line directive.Line) error {
	s, addresses := new(Server), line.AsArgs()
	if err := addresses.CheckArgs(); err != nil {
		return err
	}
	for _, address := range addresses.List() {
		if _, err := server.ParseListenAddress(address); err != nil && !strings.Contains(address, "{") {
			return line.Errorf("%w", err)
		}
		s.Listen = append(s.Listen, address)
	}
	if a.Servers == nil {
		a.Servers = map[string]*Server{}
	}
	a.Servers["srv"+strconv.Itoa(len(a.Servers))] = s
	return s.parseBlock(line)
}

func (s *Server) parseWrapper(d *caddyfile.Dispenser) error {
	line := directive.Read(d)
	if len(line.Args) > 0 {
		return line.Errorf("takes no arguments here; its addresses are those of the servers block")
	}
	return s.parseBlock(line)
}

func (s *Server) parseBlock(line directive.Line) error {
	if !s.hasStreams() {
		if err := refuseTLSMatchers(line); err != nil {
			return err
		}
	}
	options := directive.Options{
		"name":         directive.String(&s.Name),
		"log_append":   s.parseLogAppend,
		"idle_timeout": directive.Once(s.parseIdleTimeout),
		"log": func(line directive.Line) error {
			s.Log = true
			if line.Bare() != nil {
				return line.Errorf("takes no arguments or block here; choose the output with a global log option that has include %s", observe.AccessLogger)
			}
			return nil
		},
	}
	maps.Copy(options, s.CaddyfileOptions())
	return s.ParseBlock(line, options)
}

func (s *Server) parseIdleTimeout(line directive.Line) error {
	if err := directive.OrOff(directive.Duration(&s.IdleTimeout))(line); err != nil || s.IdleTimeout > 0 || s.hasStreams() {
		return err
	}
	return line.Errorf("cannot be off for UDP, where nothing else ends a session; write for example 24h")
}

var _ caddyfile.Unmarshaler = (*App)(nil)
