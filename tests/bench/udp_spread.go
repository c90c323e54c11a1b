package main

import (
	"bytes"
	"errors"
	"fmt"
	"net"
	"time"
)

var cpuPerSpreadDatagram = method{unit: "µs per datagram", measure: measureSpreading}

var spreadWorkloads = []workload{
	{
		name: "udp/spread", title: "One sender spread over two collectors, 200 B, 16 at a time", method: cpuPerSpreadDatagram,
		scenario: udpLoad(1, 200, udpScenario{Burst: 16, Spread: true}), targets: []target{{"nginx", 2}},
	}, {
		name: "udp/spread-singly", title: "One sender spread over two collectors, 200 B, two at a time", method: cpuPerSpreadDatagram,
		scenario: udpLoad(1, 200, udpScenario{Burst: 2, Spread: true}), targets: []target{{"nginx", 0}},
	},
}

// startCollectors binds two upstreams that never reply.
func (r *rig) startCollectors() error {
	for range 2 {
		socket, err := r.listenUDP(net.JoinHostPort(r.Host, "0"))
		if err != nil {
			return err
		}
		r.Collectors = append(r.Collectors, socket)
	}
	return nil
}

// measureSpreading sends bursts, and expects half of each at either collector.
func measureSpreading(r *rig, _ *crowd, d time.Duration) (float64, error) {
	sender, err := r.dialUDP()
	if err != nil {
		return 0, err
	}
	defer sender.Close()
	deadline := time.Now().Add(patience + 4*d)
	if err := errors.Join(r.Collectors[0].SetDeadline(deadline), r.Collectors[1].SetDeadline(deadline)); err != nil {
		return 0, err
	}
	perBurst, err := r.cpu().perUnit(udpWork(1, func(_ int, buffer []byte) error {
		sender.variant++
		datagram := noise(sender.variant, r.Size)
		for range r.UDP.Burst {
			if _, err := sender.Write(datagram); err != nil {
				return err
			}
		}
		for i := range r.UDP.Burst {
			n, err := r.Collectors[i%2].Read(buffer)
			if err != nil {
				return fmt.Errorf("collector %d lacks its share: %w", i%2+1, err)
			}
			if !bytes.Equal(buffer[:n], datagram) {
				return wrongAnswer(buffer[:n], datagram)
			}
		}
		return nil
	}), d)
	return perBurst / float64(r.UDP.Burst), err
}
