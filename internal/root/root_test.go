package root_test

import (
	"testing"

	"github.com/caddyserver/caddy/v2"

	"github.com/caddy-ioloop/ioloop/internal/root"
)

type cache struct{ _ int } // not empty, so that each has its own address

type registry struct{ cache *cache }

func newCache(*root.Root) *cache { return new(cache) }

func newRegistry(r *root.Root) *registry { return &registry{root.Get(r, newCache)} }

func TestRootHasOneValueOfEachType(t *testing.T) {
	r := new(root.Root)
	if root.Get(r, newRegistry).cache != root.Get(r, newCache) {
		t.Error("one root made two caches")
	}
	if root.Get(r, newCache) == root.Get(new(root.Root), newCache) {
		t.Error("two roots share a cache")
	}
}

func TestContextCarriesItsRoot(t *testing.T) {
	r := new(root.Root)
	if root.Of(caddy.Context{Context: root.With(t.Context(), r)}) != r {
		t.Error("the context lost its root")
	}
	if root.Of(caddy.Context{Context: t.Context()}) != root.Process() {
		t.Error("a plain context does not have the process's root")
	}
}
