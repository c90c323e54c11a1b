package lookup

import "github.com/caddy-ioloop/ioloop/layer4"

// Upstreams is for the command explain, which stops here.
func (h *Handler) Upstreams(*layer4.Client) []string { return []string{h.service.Name()} }
