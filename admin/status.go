package admin

import (
	"net/http"
	"time"

	"github.com/caddy-ioloop/ioloop/admin/internal/status"
	"github.com/caddy-ioloop/ioloop/internal/root"
	"github.com/caddy-ioloop/ioloop/internal/server"
)

// busySample is how long the loops are watched for their busy share. Keeping a running one would wake an idle process.
const busySample = 200 * time.Millisecond

type seconds = float64

func getStatus(*http.Request) (any, error) {
	process := server.Of(root.Process())
	before := process.ReadStats()
	time.Sleep(busySample)
	return status.Read(root.Process(), status.Period{Before: before, Now: process.ReadStats(), Name: "just now"}), nil
}
