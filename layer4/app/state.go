package app

import (
	"fmt"
	"regexp"

	"github.com/caddyserver/caddy/v2"
	"go.uber.org/zap"

	"github.com/caddy-ioloop/ioloop/internal/caddycompat"
	"github.com/caddy-ioloop/ioloop/internal/state"
	"github.com/caddy-ioloop/ioloop/layer4"
)

// clusterName is what every storage can have in a key.
var clusterName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]{0,99}$`)

// provisionState says where bans, drains and weights are kept. They are read only when the config starts.
func (a *App) provisionState(ctx caddy.Context) error {
	cluster, err := layer4.ExpandGlobals(a.Cluster)
	if err != nil {
		return fmt.Errorf("cluster: %w", err)
	}
	if a.Cluster != "" && !clusterName.MatchString(cluster) {
		return fmt.Errorf("cluster: %q is not a name of up to 100 letters, digits, dots, dashes and underscores; write for example edge-eu", cluster)
	}
	admin, _ := caddycompat.AdminAddress(ctx) // which fails only where the next does
	persists, err := caddycompat.PersistsConfig(ctx)
	if err != nil {
		ctx.Logger().Warn("bans, drains and weights are not saved", zap.Error(err))
	}

	config := &state.Config{Instance: state.InstanceName(caddy.NewReplacer().ReplaceKnown(admin, "")), Cluster: cluster, Logger: ctx.Logger()}
	if persists {
		config.File = state.FileOf(config.Instance)
	}
	a.state = config
	a.OnStart(func() error {
		config.Storage = ctx.Storage()
		a.process.State.Start(config)
		return nil
	})
	a.OnActive(func() { a.process.State.Use(config) })
	return nil
}
