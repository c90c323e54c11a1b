// An external command and a CPU-heavy function run on executors, while the loop keeps ticking.
package main

import (
	"context"
	"fmt"
	"math/big"
	"os/exec"
	"time"

	"github.com/caddy-ioloop/ioloop/eventloop"
)

// arithmetic is an executor of our own, so that long sums cannot fill the default one.
var arithmetic = eventloop.NewExecutor(1)

func main() {
	loop, err := eventloop.New(eventloop.Options{})
	if err != nil {
		panic(err)
	}
	defer loop.Close()
	if _, err := eventloop.RunSync(loop, demonstrate); err != nil {
		panic(err)
	}
}

func demonstrate(co *eventloop.Coroutine) (any, error) {
	ticks := 0
	eventloop.CallEvery(co, 10*time.Millisecond, func() { ticks++ })

	results, err := eventloop.All(co,
		eventloop.RunInExecutor(co, nil, runCommand),
		eventloop.RunInExecutor(co, arithmetic, countPrimes),
	).Await(co)
	if err != nil {
		return nil, err
	}
	fmt.Printf("%s\n%s\nthe loop ticked %d times meanwhile\n", results[0], results[1], ticks)
	return nil, nil
}

// Each job's context ends if the coroutine is cancelled.
func runCommand(ctx context.Context) (string, error) {
	output, err := exec.CommandContext(ctx, "sh", "-c", "sleep 0.2; printf 'the command is done'").Output()
	return string(output), err
}

func countPrimes(ctx context.Context) (string, error) {
	primes := 0
	for n := int64(0); n < 50_000 && ctx.Err() == nil; n++ {
		if big.NewInt(n).ProbablyPrime(0) {
			primes++
		}
	}
	return fmt.Sprintf("there are %d primes under 50,000", primes), ctx.Err()
}
