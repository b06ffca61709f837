package goredis

import (
	"context"
	"crypto/rand"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"slices"
	"syscall"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit/backends"
)

// A directConn is a connection outside the client's pool. Unlike a pooled one, it
// survives a read timeout, so another goroutine can resume the read.
type directConn struct {
	net.Conn
	socket       syscall.RawConn
	readDeadline time.Time
	buffer       []byte // the command, and then its reply so far
}

// dialDirectConn connects to the server of client, with the same options.
func (b *Backend) dialDirectConn(client *redis.Client) (*directConn, error) {
	options := client.Options()
	ctx, cancel := context.WithTimeout(context.Background(), probeKeyTTL)
	defer cancel()
	conn, err := options.Dialer(ctx, options.Network, options.Addr)
	if err != nil {
		return nil, err
	}
	socket, err := getSocket(conn)
	if err == nil {
		err = b.initializeConn(ctx, client, conn)
	}
	if err != nil {
		conn.Close()
		return nil, err
	}
	return &directConn{Conn: conn, socket: socket}, nil
}

// getSocket accepts only the standard library's connections, whose deadlines are
// reliable and whose writes do not block while the socket's buffer has space.
func getSocket(conn net.Conn) (syscall.RawConn, error) {
	switch conn := conn.(type) {
	case *tls.Conn:
		return getSocket(conn.NetConn())
	case *net.TCPConn:
		return conn.SyscallConn()
	case *net.UnixConn:
		return conn.SyscallConn()
	}
	return nil, fmt.Errorf("connection of type %T: %w", conn, errors.ErrUnsupported)
}

// A borrowedConn is left open by the client that uses it.
type borrowedConn struct{ net.Conn }

func (borrowedConn) Close() error { return nil }

// initializeConn has a temporary client authenticate conn and select its
// database, and verifies that it reaches the same keyspace as client.
func (b *Backend) initializeConn(ctx context.Context, client *redis.Client, conn net.Conn) error {
	options := client.Options()
	temporary := redis.NewClient(&redis.Options{
		Dialer:                     func(context.Context, string, string) (net.Conn, error) { return borrowedConn{conn}, nil },
		Protocol:                   2,
		MaxRetries:                 -1,
		DB:                         options.DB,
		ClientName:                 options.ClientName,
		DisableIdentity:            true,
		OnConnect:                  options.OnConnect,
		Username:                   options.Username,
		Password:                   options.Password,
		AuthEmptyPassword:          options.AuthEmptyPassword,
		CredentialsProvider:        options.CredentialsProvider,
		CredentialsProviderContext: options.CredentialsProviderContext,
	})
	defer temporary.Close()
	name := b.getRoutingKeyName(backends.HashKey([]byte(rand.Text())))
	if err := client.Set(ctx, name, "", probeKeyTTL).Err(); err != nil {
		return err
	}
	deletedCount, err := temporary.Unlink(ctx, name).Result()
	if err != nil {
		return err
	}
	if deletedCount != 1 {
		return fmt.Errorf("%s is not the client's server: %w", conn.RemoteAddr(), errors.ErrUnsupported)
	}
	return conn.SetDeadline(time.Time{})
}

// isUsable reports false if the server has closed the connection.
func (c *directConn) isUsable() (isIdle bool) {
	err := c.socket.Control(func(fd uintptr) { isIdle = isSocketIdle(fd) })
	return err == nil && isIdle
}

// writeCommand sends the command that is in buffer.
func (c *directConn) writeCommand() error {
	_, err := c.Write(c.buffer)
	c.buffer = c.buffer[:0]
	return err
}

func (c *directConn) setReadDeadline(deadline time.Time) {
	c.readDeadline = deadline
	_ = c.SetReadDeadline(deadline) // if it is closed, the read fails too
}

// readReply sets the reply or the error of call. After a timeout it can be
// called again.
func (c *directConn) readReply(call *scriptCall) {
	reply, err := parseReply(c.buffer)
	for errors.Is(err, errIncompleteReply) {
		c.buffer = slices.Grow(c.buffer, 1024)
		var byteCount int
		byteCount, err = c.Read(c.buffer[len(c.buffer):cap(c.buffer)])
		if byteCount > 0 {
			c.buffer = c.buffer[:len(c.buffer)+byteCount]
			reply, err = parseReply(c.buffer)
		}
	}
	call.SetVal(reply)
	call.SetErr(err)
}
