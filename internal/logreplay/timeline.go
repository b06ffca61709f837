package logreplay

import "slices"

const maxBucketCount = 240

// bucketSeconds are the widths of a bucket, each a multiple of the one before.
// After the last, the width doubles.
var bucketSeconds = []int64{1, 5, 10, 30, 60, 300, 600, 1800, 3600, 3 * 3600, 6 * 3600, 12 * 3600, 24 * 3600}

// A Bucket counts the requests that arrived in one interval.
type Bucket struct {
	Requests    int64 `json:"requests"`
	Refused     int64 `json:"refused"`
	WouldRefuse int64 `json:"would_refuse"`
}

// A timeline covers any time range in at most maxBucketCount buckets, by
// widening them as the range grows.
type timeline struct {
	startSeconds, widthSeconds int64
	buckets                    []Bucket
}

// findBucket requires that no time precedes that of the first call.
func (t *timeline) findBucket(unixMicros int64) *Bucket {
	seconds := unixMicros / 1e6
	if t.buckets == nil {
		t.startSeconds, t.widthSeconds = seconds, bucketSeconds[0]
	}
	for seconds-t.startSeconds >= maxBucketCount*t.widthSeconds {
		t.widenBuckets()
	}
	index := int((seconds - t.startSeconds) / t.widthSeconds)
	for len(t.buckets) <= index {
		t.buckets = append(t.buckets, Bucket{})
	}
	return &t.buckets[index]
}

func (t *timeline) widenBuckets() {
	previous := *t
	t.widthSeconds *= 2
	if index := slices.IndexFunc(bucketSeconds, func(width int64) bool { return width > previous.widthSeconds }); index >= 0 {
		t.widthSeconds = bucketSeconds[index]
	}
	t.startSeconds -= t.startSeconds % t.widthSeconds
	t.buckets = make([]Bucket, 0, maxBucketCount)
	for i, bucket := range previous.buckets {
		merged := t.findBucket((previous.startSeconds + int64(i)*previous.widthSeconds) * 1e6)
		merged.Requests += bucket.Requests
		merged.Refused += bucket.Refused
		merged.WouldRefuse += bucket.WouldRefuse
	}
}
