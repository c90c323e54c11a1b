package app

import "github.com/caddy-ioloop/ioloop/layer4/directive"

// UnmarshalJSON only improves the errors.
func (a *App) UnmarshalJSON(config []byte) error {
	type fields App
	return directive.UnmarshalJSON(config, (*fields)(a))
}

// UnmarshalJSON only improves the errors.
func (w *ListenerWrapper) UnmarshalJSON(config []byte) error {
	type fields ListenerWrapper
	return directive.UnmarshalJSON(config, (*fields)(w))
}
