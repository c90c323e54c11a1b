package admin

import (
	"errors"
	"net/http"
	"time"

	"github.com/caddyserver/caddy/v2"

	"github.com/caddy-ioloop/ioloop/admin/internal/orders"
	"github.com/caddy-ioloop/ioloop/internal/root"
	"github.com/caddy-ioloop/ioloop/layer4/upstream/pool"
)

func registry() *pool.Registry { return pool.Of(root.Process()) }

func listUpstreams(r *http.Request) (any, error) {
	name := r.URL.Query().Get("pool")
	all := registry().UpstreamsIn(name)
	if len(all) == 0 { // a pool that has gone is known for as long as it has connections
		return all, orderError(orders.Of(root.Process()).CheckPool(name))
	}
	return all, nil
}

// An upstreamOrder is the body of a request to drain an upstream or to set its weight, or to undo that.
type upstreamOrder struct {
	Address string         `json:"address"`
	Pool    string         `json:"pool,omitempty"`
	For     caddy.Duration `json:"for,omitempty"`
	Weight  *int           `json:"weight,omitempty"`
}

// readOrder refuses a body with a field that its endpoint has no use for.
func readOrder(r *http.Request, takesFor, takesWeight bool) (o orders.Order, weight int, err error) {
	var body upstreamOrder
	if !readBody(r, &body) || body.Address == "" || body.For < 0 || body.For > 0 && !takesFor || (body.Weight != nil) != takesWeight {
		example := `{"address": "10.0.0.1:5432"` + textIf(takesWeight, `, "weight": 5`) + "}"
		return o, 0, refusal(http.StatusBadRequest, errors.New("the body must name one upstream; send for example "+example))
	}
	if takesWeight {
		weight = *body.Weight
	}
	return orders.Order{Address: body.Address, Pool: body.Pool, For: time.Duration(body.For)}, weight, nil
}

// orderEndpoint is for an order that has no weight.
func orderEndpoint(carryOut func(orders.Desk, orders.Order) (orders.Effect, error), takesFor bool) endpoint {
	return func(r *http.Request) (any, error) {
		order, _, err := readOrder(r, takesFor, false)
		if err != nil {
			return nil, err
		}
		effect, err := carryOut(orders.Of(root.Process()), order)
		return effect, orderError(err)
	}
}

func setWeight(r *http.Request) (any, error) {
	order, weight, err := readOrder(r, true, true)
	if err != nil {
		return nil, err
	}
	effect, err := orders.Of(root.Process()).SetWeight(order, weight)
	return effect, orderError(err)
}

func orderError(err error) error {
	refused, isRefusal := errors.AsType[*orders.RefusalError](err)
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
