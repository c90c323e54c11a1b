package loglimit_test

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/caddy-ioloop/ioloop/internal/loglimit"
)

func TestRepeatedMessageIsThinnedOutAndTheRestCounted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		core, logs := observer.New(zap.InfoLevel)
		log := zap.New(loglimit.Wrap(core))
		for range 25 {
			log.Warn("full")
		}
		time.Sleep(11 * time.Second)
		log.Warn("full")
		if n := logs.FilterMessage("full").Len(); n != 11 {
			t.Errorf("logged %d times, want 10 in the first window and 1 in the next", n)
		}
		if logs.FilterField(zap.Int64("left_out", 15)).FilterField(zap.String("repeated", "full")).Len() != 1 {
			t.Errorf("no entry counts those left out: %v", logs.All())
		}
	})
}

func TestMessagesOfATopicShareOneAllowance(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		core, logs := observer.New(zap.InfoLevel)
		log := zap.New(loglimit.Wrap(core)).With(loglimit.Topic("more are down"), zap.String("pool", "db"))
		for i := range 80 {
			log.Info(fmt.Sprint(i, " is down"))
		}
		time.Sleep(6 * time.Second)
		summary := logs.FilterMessage("more are down").FilterField(zap.Int64("left_out", 30)).FilterField(zap.String("pool", "db"))
		if logs.Len() != 51 || summary.Len() != 1 {
			t.Errorf("logged %d entries, of which %d are the summary", logs.Len(), summary.Len())
		}
	})
}
