package goredis

import (
	"cmp"
	"fmt"
	"log/slog"
	"reflect"

	"github.com/redis/go-redis/v9"
)

// maxWrapperDepth bounds unwrapClient on a wrapper that embeds itself.
const maxWrapperDepth = 8

// unwrapClient returns the client that client embeds, directly or through other
// wrappers, or else client itself. It is used only to read the topology and the
// options: commands go through the wrapper.
func unwrapClient(client redis.UniversalClient) redis.UniversalClient {
	for range maxWrapperDepth {
		embedded := findEmbeddedClient(client)
		if embedded == nil {
			break
		}
		client = embedded
	}
	return client
}

func findEmbeddedClient(wrapper redis.UniversalClient) redis.UniversalClient {
	value := reflect.Indirect(reflect.ValueOf(wrapper))
	if value.Kind() != reflect.Struct {
		return nil
	}
	for field, fieldValue := range value.Fields() {
		if !field.Anonymous || !field.IsExported() || fieldValue.IsZero() {
			continue
		}
		if client, ok := reflect.TypeAssert[redis.UniversalClient](fieldValue); ok {
			return client
		}
	}
	return nil
}

// inspectClient sets the fields of b that depend on the type of its client.
func (b *Backend) inspectClient() {
	switch client := unwrapClient(b.client).(type) {
	case *redis.AutoPipeliner:
		// It marshals a command long before it writes it, so a call that timed out
		// unsent could not be stopped or written back.
		panic("goredis: client is a *redis.AutoPipeliner; pass the client that created it, since the backend batches calls itself")
	case *redis.Client:
		options := client.Options()
		b.budget, b.usesTLS = newConnBudget(options.PoolSize, options.MaxActiveConns, options.ReadTimeout), options.TLSConfig != nil
	case *redis.ClusterClient:
		options := client.Options()
		b.budget, b.usesTLS = newConnBudget(options.PoolSize, options.MaxActiveConns, options.ReadTimeout), options.TLSConfig != nil
		b.slots = &slotMap{client: client}
		b.keyspace.setLayout(layoutHashTagged)
	case *redis.Ring:
		options := client.Options()
		b.budget, b.usesTLS = newConnBudget(options.PoolSize, options.MaxActiveConns, options.ReadTimeout), options.TLSConfig != nil
		b.ring = client
		b.keyspace.setLayout(layoutHashTagged)
	default:
		b.budget = newConnBudget(0, 0, 0)
	}
}

// logHiddenShards reports what is lost on shards that Shard cannot name.
func (b *Backend) logHiddenShards() {
	cmp.Or(b.logger, slog.Default()).Warn(
		"goredis: Redis is sharded behind a proxy or a client that is not a *redis.ClusterClient or *redis.Ring: "+
			"limits are exact, but the failure of one shard is an outage for all, and a failover may take longer to detect",
		"client", fmt.Sprintf("%T", b.client))
}
