package caddycompat

import "github.com/caddyserver/caddy/v2"

// PersistsConfig reports whether the config that is being provisioned leaves persist_config on.
func PersistsConfig(ctx caddy.Context) (bool, error) {
	config := pointerTo[*caddy.Config](&ctx, "cfg")
	if config == nil {
		return false, hidden("its option persist_config")
	}
	if *config == nil {
		return false, nil
	}
	admin := (*config).Admin
	return admin == nil || admin.Config == nil || admin.Config.Persist == nil || *admin.Config.Persist, nil
}
