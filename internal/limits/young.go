package limits

import (
	"container/list"
	"errors"
	"sync"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/layer4"
)

const youngShardBits = 6

var errDisplaced = errors.New("the client has reached max_connections_per_ip, and opened another session")

// YoungSessions are the UDP sessions that a limit counts and that are not established. A client at its limit gets a new one
// in place of its oldest: it never closes a session, so one that uses a port for each query would otherwise lock itself out.
type YoungSessions struct {
	shards [1 << youngShardBits]youngShard
}

type youngShard struct {
	sync.Mutex
	byClient map[Key]*list.List // of *layer4.Session, oldest first
}

func (all *YoungSessions) shardOf(client Key) *youngShard {
	const mixer = 0x9e3779b97f4a7c15
	return &all.shards[uint64(client)*mixer>>(64-youngShardBits)]
}

// Add is for a client that has been counted, on its loop. It does nothing for a stream.
func (all *YoungSessions) Add(c *layer4.Client) {
	s := c.Session()
	if s == nil || s.Host().Established() {
		return
	}
	client := KeyOf(c.RemoteAddr().Addr())
	shard := all.shardOf(client)
	shard.Lock()
	defer shard.Unlock()
	if shard.byClient == nil {
		shard.byClient = map[Key]*list.List{}
	}
	own := shard.byClient[client]
	if own == nil {
		own = list.New()
		shard.byClient[client] = own
	}
	place := own.PushBack(s)
	leave := func() {
		shard.Lock()
		defer shard.Unlock()
		shard.remove(client, place)
	}
	s.Host().OnEstablished(leave)
	s.OnClose(func(eventloop.Cause, error) { leave() })
}

// remove does nothing to a place that has been removed.
func (shard *youngShard) remove(client Key, place *list.Element) {
	own := shard.byClient[client]
	if own == nil {
		return
	}
	own.Remove(place)
	if own.Len() == 0 {
		delete(shard.byClient, client)
	}
}

// MakeRoomFor has the oldest session of a new session's client closed, a moment later, and reports whether there was one.
func (all *YoungSessions) MakeRoomFor(c *layer4.Client) bool {
	if !c.IsDatagram() {
		return false
	}
	client := KeyOf(c.RemoteAddr().Addr())
	shard := all.shardOf(client)
	shard.Lock()
	own := shard.byClient[client]
	if own == nil {
		shard.Unlock()
		return false
	}
	oldest := own.Front().Value.(*layer4.Session)
	shard.remove(client, own.Front())
	shard.Unlock()
	return oldest.Loop().Post(func() { oldest.CloseWith(layer4.CauseEvicted, errDisplaced) })
}
