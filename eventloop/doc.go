// Package eventloop runs sockets, timers and Futures on an epoll loop, in the
// manner of Tornado's IOLoop. It needs Linux, and knows nothing of Caddy.
//
// An echo server:
//
//	type echo struct{}
//
//	func (echo) OnData(s *eventloop.Stream, in []byte) int { s.Write(in); return len(in) }
//	func (echo) OnEOF(s *eventloop.Stream, _ []byte)       { s.Close() }
//
//	func serve() error {
//		loop, err := eventloop.New(eventloop.Options{})
//		if err != nil {
//			return err
//		}
//		defer loop.Close()
//		_, err = eventloop.Listen(loop, "tcp", "127.0.0.1:9000", func(s *eventloop.Stream) {
//			s.SetReceiver(echo{})
//		})
//		if err != nil {
//			return err
//		}
//		loop.Run()
//		return nil
//	}
//
// Three rules hold everywhere:
//
//  1. One owner. Everything on a loop belongs to that loop, and needs no lock.
//     Other goroutines use [Loop.Post], or a method that says they may call it.
//  2. No re-entry. A call never runs one of your callbacks before it returns.
//  3. Input is borrowed, output is copied. A slice passed to a callback is valid
//     until it returns, and [Stream.Write] keeps nothing of its argument.
//
// A build with -race checks the first. For the third, it overwrites a slice whose loan has ended.
//
// Whatever is pending has an [Owner], and is cancelled when that owner ends.
//
// Data flows through a [Receiver], with no allocation per message. What happens
// once is a [Future], which takes callbacks or is awaited by a coroutine:
//
//	greeting, err := eventloop.RunSync(loop, func(co *eventloop.Coroutine) ([]byte, error) {
//		s, err := eventloop.Dialer{}.Dial(co, "tcp", "127.0.0.1:25").Await(co)
//		if err != nil {
//			return nil, err
//		}
//		return eventloop.WithTimeout(co, time.Second, s.ReadUntil(co, "\r\n", 512)).Await(co)
//	})
//
// [All], [First], [Select] and [Shield] combine Futures, a [Queue] or a [Semaphore]
// paces coroutines, and [RunInExecutor] takes what would block the loop. A [Group]
// runs a loop on each core. Ordinary Go code reaches a loop through [RunOn],
// [Future.PostResult], [Stream.ReadWriter] and [Stream.NetConn].
package eventloop
