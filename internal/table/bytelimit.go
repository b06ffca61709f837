package table

// GetByteCount returns the bytes that count towards Config.MaxBytes.
func (t *Table[V]) GetByteCount() int64 { return t.byteCount.Load() }

// GetHeapBytes returns the last value passed to [Shard.SetHeapBytes].
func (e *Entry[V]) GetHeapBytes() int { return int(e.heapBytes) }

// SetHeapBytes records the size of the allocations that entry.Value references.
func (s *Shard[V]) SetHeapBytes(entry *Entry[V], heapBytes int) {
	s.addBytes(int64(heapBytes) - int64(entry.heapBytes))
	entry.heapBytes = uint32(heapBytes)
}

func (s *Shard[V]) addBytes(delta int64) {
	if delta == 0 {
		return
	}
	s.byteCount += delta
	if byteCount := s.table.byteCount.Add(delta); delta > 0 && byteCount > s.table.getByteLimit() {
		s.table.overByteLimit.Store(true)
	}
}

// getByteLimit leaves a margin below Config.MaxBytes for what is not counted:
// the shard headers, the eviction buffers and the allocator's rounding.
func (t *Table[V]) getByteLimit() int64 { return t.config.MaxBytes - t.config.MaxBytes/32 }

// EnforceByteLimit frees memory if the table exceeds Config.MaxBytes. Call it
// after Insert or SetHeapBytes, with no shard locked.
func (t *Table[V]) EnforceByteLimit(now int64) {
	if t.overByteLimit.Load() {
		t.reclaimBytes(now)
	}
}

// reclaimBytes visits shards in rotation, because the excess can be in a shard
// that receives no calls. Concurrent callers wait, which bounds the excess.
func (t *Table[V]) reclaimBytes(now int64) {
	t.reclaimMutex.Lock()
	defer t.reclaimMutex.Unlock()
	t.overByteLimit.Store(false)
	shardLimit := t.getByteLimit() / int64(len(t.shards))
	for range t.shards {
		if t.GetByteCount() <= t.getByteLimit() {
			return
		}
		shard := &t.shards[t.nextReclaimIndex]
		t.nextReclaimIndex = (t.nextReclaimIndex + 1) % len(t.shards)
		shard.Lock()
		if shard.byteCount > shardLimit {
			shard.shrinkToBytes(shardLimit-shardLimit/16, max(now, shard.sweptAt))
		}
		shard.Unlock()
	}
}

// shrinkToBytes deletes expired entries, then compacts values, and evicts only
// if that does not reach targetBytes.
func (s *Shard[V]) shrinkToBytes(targetBytes, now int64) {
	s.isDense = true
	s.deleteExpired(now)
	s.resizeSlots()
	s.compactValues(targetBytes)
	for s.byteCount > targetBytes && s.entryCount > 1 {
		s.evictFromLargestPolicy()
		s.resizeSlots()
	}
}

// evictFromLargestPolicy evicts one batch of the policy that uses the most bytes.
func (s *Shard[V]) evictFromLargestPolicy() {
	policyBytes, largestPolicy, largestBytes := map[uint16]int64{}, uint16(anyPolicy), int64(0)
	for entry := range s.All() {
		byteCount := policyBytes[entry.policyHash] + s.table.entryBytes + int64(entry.heapBytes)
		policyBytes[entry.policyHash] = byteCount
		if byteCount > largestBytes {
			largestPolicy, largestBytes = entry.policyHash, byteCount
		}
	}
	selector := selectorPool.Get().(*EvictionSelector)
	defer selectorPool.Put(selector)
	s.loadCandidates(selector, largestPolicy)
	selector.SelectVictims(largestPolicy)
	for id := range selector.Victims() {
		s.Delete(id)
	}
}

// compactValues compacts the largest values first.
func (s *Shard[V]) compactValues(targetBytes int64) {
	threshold := uint32(0)
	for entry := range s.All() {
		threshold = max(threshold, entry.heapBytes/2)
	}
	for threshold > 0 {
		previousBytes := s.byteCount
		for entry := range s.All() {
			if s.byteCount <= targetBytes {
				return
			}
			if entry.heapBytes > threshold {
				s.SetHeapBytes(entry, s.table.config.Compact(&entry.Value))
			}
		}
		if s.byteCount >= previousBytes {
			threshold /= 2
		}
	}
}
