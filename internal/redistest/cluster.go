package redistest

import (
	"github.com/redis/go-redis/v9"
)

const clusterSlots = 16384

// Cluster is a Redis Cluster with a node timeout of one second.
type Cluster struct {
	// Servers holds the primaries, in the order of their equal slot ranges,
	// then the replicas of the first primary, those of the second, and so on.
	Servers []*Server

	// Addrs holds the address of each of Servers.
	Addrs []string
}

// StartCluster runs a cluster, and waits until every node serves and every
// replica is synchronized. A failover needs at least three primaries. The args are
// added to each node's command line.
func StartCluster(t TB, primaries, replicasPerPrimary int, args ...string) *Cluster {
	t.Helper()
	nodes := make([]*Server, primaries*(1+replicasPerPrimary))
	var firstBusPort string
	for i := range nodes {
		var busPort string
		nodes[i] = startServer(t, func() []string {
			busPort = findFreePort(t)
			return append([]string{
				"--cluster-enabled", "yes", "--cluster-port", busPort,
				"--cluster-node-timeout", "1000",
				// A single node has no peer to learn its address from.
				"--cluster-announce-ip", loopback,
				// The other shards keep serving when one fails.
				"--cluster-require-full-coverage", "no",
				// A replica that has received no write may still be elected.
				"--cluster-replica-validity-factor", "0",
				// CLUSTER SLOTS lists a replica only once its replication offset is above 0.
				"--repl-ping-replica-period", "1",
			}, args...)
		})
		nodes[i].runCommand(t, "CLUSTER", "SET-CONFIG-EPOCH", i+1)
		if i < primaries {
			nodes[i].runCommand(t, "CLUSTER", "ADDSLOTSRANGE", i*clusterSlots/primaries, (i+1)*clusterSlots/primaries-1)
		}
		if i == 0 {
			firstBusPort = busPort
		} else {
			nodes[i].runCommand(t, "CLUSTER", "MEET", loopback, nodes[0].port, firstBusPort)
		}
	}

	for i, replica := range nodes[primaries:] {
		primaryID := nodes[i/replicasPerPrimary].runCommand(t, "CLUSTER", "MYID")
		replica.waitForReply(t, "OK", "CLUSTER", "REPLICATE", primaryID)
		replica.waitForReply(t, "master_link_status:up", "INFO", "replication")
	}
	for _, node := range nodes {
		node.waitForMatchCount(t, len(nodes), loopback, "CLUSTER", "SLOTS")
		node.waitForReply(t, "cluster_state:ok", "CLUSTER", "INFO")
	}
	return &Cluster{Servers: nodes, Addrs: getAddrs(nodes)}
}

// Client returns a new client with default options, closed when t ends.
func (c *Cluster) Client(t TB) *redis.ClusterClient {
	rdb := redis.NewClusterClient(&redis.ClusterOptions{Addrs: c.Addrs})
	t.Cleanup(func() { rdb.Close() })
	return rdb
}
