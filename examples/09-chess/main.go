// A chess master plays 24 slow opponents: in turn, and then all at once.
// She is the loop, and only ever looks at one board. What she saves is the waiting.
package main

import (
	"fmt"
	"slices"
	"time"

	"github.com/caddy-ioloop/ioloop/eventloop"
)

const (
	opponents = 24
	moves     = 3
	herMove   = 500 * time.Microsecond
	theirMove = 11 * herMove
)

func main() {
	loop, err := eventloop.New(eventloop.Options{})
	if err != nil {
		panic(err)
	}
	defer loop.Close()
	for _, exhibition := range []struct {
		name string
		play func(*eventloop.Coroutine) ([]int, error)
	}{{"in turn", inTurn}, {"all at once", allAtOnce}} {
		began := loop.Now()
		games, err := eventloop.RunSync(loop, exhibition.play)
		if err != nil {
			panic(err)
		}
		took := loop.Now().Sub(began).Round(time.Millisecond)
		fmt.Printf("%s: %d games, up to %d at a time, in %v\n", exhibition.name, len(games), slices.Max(games), took)
	}
}

var boardsInPlay int

// game returns how many boards were in play when it began.
func game(co *eventloop.Coroutine) (int, error) {
	boardsInPlay++
	defer func() { boardsInPlay-- }()
	boards := boardsInPlay
	for range moves {
		time.Sleep(herMove) // her thinking holds the loop
		if _, err := eventloop.Sleep(co, theirMove).Await(co); err != nil {
			return 0, err
		}
	}
	return boards, nil
}

func inTurn(co *eventloop.Coroutine) (games []int, err error) {
	games = make([]int, opponents)
	for i := range games {
		games[i], err = game(co)
		if err != nil {
			return nil, err
		}
	}
	return games, nil
}

func allAtOnce(co *eventloop.Coroutine) ([]int, error) {
	games := make([]*eventloop.Future[int], opponents)
	for i := range games {
		games[i] = eventloop.Go(co, game)
	}
	return eventloop.All(co, games...).Await(co)
}
