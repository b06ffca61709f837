package redistest

import (
	"bytes"
	"context"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
)

// Fault is what a [Proxy] does to traffic. The zero value forwards it untouched.
type Fault struct {
	// Delay postpones each reply by this duration. Like network latency, it adds
	// to a round trip without limiting throughput.
	Delay time.Duration

	// Reset resets every connection, open or new.
	Reset bool

	// DropReplies lets commands run and discards their replies. The connection
	// stays open, so the client waits until its own timeout.
	DropReplies bool

	// ResetOnReply lets a command run, and resets the connection instead of
	// forwarding its reply, so the client detects the loss immediately.
	ResetOnReply bool
}

// Proxy forwards TCP connections to a server, with a [Fault] that can be
// switched at any time. It is closed when its test ends.
type Proxy struct {
	// Addr is the host and port that clients connect to.
	Addr string

	target           string
	fault            atomic.Pointer[Fault]
	dropReplyPattern atomic.Pointer[[]byte] // see LoseReplyTo
	running          sync.WaitGroup

	mu      sync.Mutex
	clients map[net.Conn]struct{}
}

// NewProxy starts a healthy proxy in front of addr.
func NewProxy(t TB, addr string) *Proxy {
	t.Helper()
	listener := listenOnLoopback(t)
	p := &Proxy{Addr: listener.Addr().String(), target: addr, clients: map[net.Conn]struct{}{}}
	p.Set(Fault{})

	ctx, cancel := context.WithCancel(context.Background())
	p.running.Go(func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			p.running.Go(func() { p.serveConn(ctx, client) })
		}
	})
	t.Cleanup(func() {
		listener.Close()
		cancel()
		p.running.Wait()
	})
	return p
}

// Client returns a new client with default options, closed when t ends.
func (p *Proxy) Client(t TB) *redis.Client {
	return newClient(t, p.Addr)
}

// Set replaces the fault, on open connections too. Set(Fault{}) restores normal forwarding.
func (p *Proxy) Set(fault Fault) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.fault.Store(&fault)
	if fault.Reset {
		for client := range p.clients {
			resetConn(client)
		}
	}
}

// LoseReplyTo lets the next command of this name run, and resets its connection
// instead of forwarding the reply. Nothing else is affected, so a retry would succeed.
func (p *Proxy) LoseReplyTo(command string) {
	p.dropReplyPattern.Store(new([]byte("\r\n" + command + "\r\n")))
}

// A commandMatcher searches the commands of one client for dropReplyPattern.
type commandMatcher struct {
	proxy     *Proxy
	loseReply atomic.Bool
}

func (m *commandMatcher) Write(data []byte) (int, error) {
	pattern := m.proxy.dropReplyPattern.Load()
	if pattern == nil || !bytes.Contains(data, *pattern) {
		return len(data), nil
	}
	isFirstMatch := m.proxy.dropReplyPattern.CompareAndSwap(pattern, nil)
	if isFirstMatch {
		m.loseReply.Store(true)
	}
	return len(data), nil
}

// CountConns returns the number of client connections that are open.
func (p *Proxy) CountConns() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return len(p.clients)
}

func (p *Proxy) serveConn(ctx context.Context, client net.Conn) {
	defer resetConn(client)
	isRegistered := p.registerConn(client)
	if !isRegistered {
		return
	}
	defer p.unregisterConn(client)
	server, err := net.Dial("tcp", p.target)
	if err != nil {
		return
	}

	ctx, disconnect := context.WithCancel(ctx)
	defer disconnect()
	context.AfterFunc(ctx, func() { server.Close() })
	matcher := &commandMatcher{proxy: p}
	p.running.Go(func() {
		defer disconnect()
		_, _ = io.Copy(server, io.TeeReader(client, matcher)) // any end of the stream is a disconnect
	})

	replies := make(chan reply, 64)
	p.running.Go(func() { p.readReplies(server, matcher, replies) })
	for r := range replies {
		select {
		case <-time.After(time.Until(r.forwardAt)):
			_, _ = client.Write(r.data) // the copy above detects a disconnected client
		case <-ctx.Done():
		}
	}
}

// reply is a chunk of the server's output, and the time to forward it.
type reply struct {
	data      []byte
	forwardAt time.Time
}

func (p *Proxy) readReplies(server net.Conn, matcher *commandMatcher, replies chan<- reply) {
	defer close(replies)
	buffer := make([]byte, 32<<10)
	for {
		n, err := server.Read(buffer)
		fault := p.fault.Load()
		if err != nil || fault.ResetOnReply || matcher.loseReply.Load() {
			return
		}
		if !fault.DropReplies {
			replies <- reply{bytes.Clone(buffer[:n]), time.Now().Add(fault.Delay)}
		}
	}
}

func (p *Proxy) registerConn(client net.Conn) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.fault.Load().Reset {
		return false
	}
	p.clients[client] = struct{}{}
	return true
}

func (p *Proxy) unregisterConn(client net.Conn) {
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.clients, client)
}

// resetConn closes conn with RST instead of FIN.
func resetConn(conn net.Conn) {
	_ = conn.(*net.TCPConn).SetLinger(0) // fails only if it is already closed
	conn.Close()
}
