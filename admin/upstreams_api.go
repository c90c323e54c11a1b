package admin

import (
	"errors"
	"net/http"
	"time"

	"github.com/caddyserver/caddy/v2"

	"github.com/caddy-ioloop/ioloop/internal/root"
	"github.com/caddy-ioloop/ioloop/layer4/upstream"
)

func registry() *upstream.Registry { return upstream.Of(root.Process()) }

func listUpstreams(r *http.Request) (any, error) {
	all, err := registry().UpstreamsIn(r.URL.Query().Get("pool"))
	return all, orderError(err)
}

// An upstreamOrder is the body of a request to drain an upstream or to set its weight, or to undo that.
type upstreamOrder struct {
	Address string         `json:"address"`
	Pool    string         `json:"pool,omitempty"`
	For     caddy.Duration `json:"for,omitempty"`
	Weight  *int           `json:"weight,omitempty"`
}

// readOrder refuses a body with a field that its endpoint has no use for.
func readOrder(r *http.Request, takesFor, takesWeight bool) (o upstream.Order, weight int, err error) {
	var body upstreamOrder
	if !readBody(r, &body) || body.Address == "" || body.For < 0 || body.For > 0 && !takesFor || (body.Weight != nil) != takesWeight {
		example := `{"address": "10.0.0.1:5432"` + textIf(takesWeight, `, "weight": 5`) + "}"
		return o, 0, refusal(http.StatusBadRequest, errors.New("the body must name one upstream; send for example "+example))
	}
	if takesWeight {
		weight = *body.Weight
	}
	return upstream.Order{Address: body.Address, Pool: body.Pool, For: time.Duration(body.For)}, weight, nil
}

// orderEndpoint is for an order that has no weight.
func orderEndpoint(carryOut func(*upstream.Registry, upstream.Order) (upstream.Effect, error), takesFor bool) endpoint {
	return func(r *http.Request) (any, error) {
		order, _, err := readOrder(r, takesFor, false)
		if err != nil {
			return nil, err
		}
		effect, err := carryOut(registry(), order)
		return effect, orderError(err)
	}
}

func setWeight(r *http.Request) (any, error) {
	order, weight, err := readOrder(r, true, true)
	if err != nil {
		return nil, err
	}
	effect, err := registry().SetWeight(order, weight)
	return effect, orderError(err)
}

func orderError(err error) error {
	refused, isRefusal := errors.AsType[*upstream.Refusal](err)
	switch {
	case err == nil:
		return nil
	case !isRefusal:
		return refusal(http.StatusInternalServerError, err)
	case refused.Unknown:
		return refusal(http.StatusNotFound, err)
	}
	return refusal(http.StatusConflict, err)
}
