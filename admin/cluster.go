package admin

import (
	"errors"
	"net/http"
	"strings"

	"github.com/caddy-ioloop/ioloop/internal/root"
	"github.com/caddy-ioloop/ioloop/internal/state"
	"github.com/caddy-ioloop/ioloop/layer4"
)

// warningHeader has what the commands print beside an answer.
const warningHeader = "Ioloop-Warning"

// warnIfUnshared tells whoever has just changed a setting that the other instances lack it.
func warnIfUnshared(w http.ResponseWriter, r *http.Request) {
	isSetting := r.URL.Path == bansPath || strings.HasPrefix(r.URL.Path, upstreamsPath)
	if r.Method == http.MethodGet || !isSetting {
		return
	}
	if why := state.Of(root.Process()).Unshared(); why != nil {
		w.Header().Set(warningHeader, layer4.Printable("this is in force here, and will be shared later: "+why.Error()))
	}
}

// getDrainProgress tells how far a drain has come on the cluster's other instances.
func getDrainProgress(r *http.Request) (any, error) {
	target := state.Target{Address: r.URL.Query().Get("address"), Pool: r.URL.Query().Get("pool")}
	if target.Address == "" {
		return nil, refusal(http.StatusBadRequest, errors.New("name an upstream as the API lists it; ask for example for ?address=10.0.0.1:5432"))
	}
	return state.Of(root.Process()).Elsewhere(target), nil
}
