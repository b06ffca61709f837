package redistest

import "github.com/redis/go-redis/v9"

// MasterName is the name under which the sentinels monitor the primary.
const MasterName = "main"

// Sentinel is a primary and a replica, monitored by three sentinels that start a
// failover when the primary has been unresponsive for a second.
type Sentinel struct {
	// Primary and Replica are named for the roles that they start in.
	Primary, Replica *Server
	Sentinels        []*Server
}

// StartSentinel runs the five servers, and waits until a failover could succeed.
func StartSentinel(t TB) *Sentinel {
	t.Helper()
	primary := Start(t)
	replica := Start(t, "--replicaof", loopback, primary.port)
	replica.waitForReply(t, "master_link_status:up", "INFO", "replication")

	sentinels := make([]*Server, 3)
	for i := range sentinels {
		sentinels[i] = Start(t, "--sentinel",
			"--sentinel", "monitor", MasterName, loopback, primary.port, "2",
			"--sentinel", "down-after-milliseconds", MasterName, "1000",
			"--sentinel", "failover-timeout", MasterName, "3000")
	}
	for _, sentinel := range sentinels {
		sentinel.waitForReply(t, "master-link-status ok", "SENTINEL", "REPLICAS", MasterName)
		sentinel.waitForReply(t, "OK 3 usable", "SENTINEL", "CKQUORUM", MasterName)
	}
	return &Sentinel{Primary: primary, Replica: replica, Sentinels: sentinels}
}

// Client returns a new failover client with default options, closed when t ends.
func (s *Sentinel) Client(t TB) *redis.Client {
	rdb := redis.NewFailoverClient(&redis.FailoverOptions{MasterName: MasterName, SentinelAddrs: getAddrs(s.Sentinels)})
	t.Cleanup(func() { rdb.Close() })
	return rdb
}
