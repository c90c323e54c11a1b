package admin

import (
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/caddy-ioloop/ioloop/internal/state"
	"github.com/caddy-ioloop/ioloop/layer4"
	"github.com/caddy-ioloop/ioloop/layer4/upstream/pool"
)

const (
	drainPoll = 100 * time.Millisecond
	// maxFailures outlasts a reload, which replaces the admin endpoint. In a cluster, the wait outlasts a restart too.
	maxFailures          = 10
	maxFailuresInCluster = 300
)

// A drainWait is what drain --wait has last learned.
type drainWait struct {
	pool      string
	here      pool.Status
	elsewhere state.Progress
}

// awaitDrain returns when no instance has a connection to a drained upstream.
func awaitDrain(c *client, u pool.Status, poolName string, timeout time.Duration) (pool.Status, error) {
	w, name, began := drainWait{pool: poolName, here: u}, layer4.Printable(u.Address), time.Now()
	for failures := 0; ; time.Sleep(drainPoll) {
		err := w.update(c)
		failures++
		if err == nil {
			failures = 0
		}
		switch {
		case failures >= maxFailuresInCluster, failures >= maxFailures && w.elsewhere.Cluster == "":
			return w.here, err
		case !w.here.Draining && !w.here.Removed:
			return w.here, fmt.Errorf("%s is no longer draining, and may get new connections", name)
		case w.elsewhere.Failure != "":
			return w.here, fmt.Errorf("cannot tell when %s is drained: %s", name, layer4.Printable(w.elsewhere.Failure))
		case w.elsewhere.Done && w.here.Connections == 0:
			return w.here, nil
		case timeout > 0 && time.Since(began) >= timeout:
			return w.here, fmt.Errorf("%s still has %s after %v, and goes on draining%s",
				name, plural(w.here.Connections+w.elsewhere.Connections, "connection"), timeout, w.awaited())
		}
	}
}

// update changes nothing if it fails.
func (w *drainWait) update(c *client) error {
	query := url.Values{"address": {w.here.Address}, "pool": {w.pool}}
	elsewhere, err := ask[state.Progress](c, http.MethodGet, drainPath+"?"+query.Encode(), nil)
	if err != nil {
		return err
	}
	if w.elsewhere.Cluster != "" && elsewhere.Cluster != w.elsewhere.Cluster { // as when it is starting again
		return fmt.Errorf("the Caddy at %s is no longer in the cluster %s", c.address, layer4.Printable(w.elsewhere.Cluster))
	}
	all, err := ask[[]pool.Status](c, http.MethodGet, upstreamsPath+textIf(w.pool != "", "?pool="+url.QueryEscape(w.pool)), nil)
	if err != nil {
		return err
	}
	w.elsewhere, w.here.Connections, w.here.Removed = elsewhere, 0, true
	if i := slices.IndexFunc(all, func(u pool.Status) bool { return u.Address == w.here.Address }); i >= 0 {
		w.here = all[i]
	}
	return nil
}

func (w *drainWait) awaited() string {
	switch {
	case len(w.elsewhere.Awaited) > 0:
		return "; the other instances that have not finished are " + layer4.Printable(strings.Join(w.elsewhere.Awaited, ", "))
	case w.elsewhere.Cluster != "" && !w.elsewhere.Done:
		return "; the cluster's other instances have not been heard"
	}
	return ""
}
