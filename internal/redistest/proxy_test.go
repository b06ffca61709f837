package redistest

import (
	"errors"
	"fmt"
	"os"
	"testing"
	"time"
)

func TestProxy_Faults(t *testing.T) {
	for name, test := range map[string]struct {
		fault    Fault
		timesOut bool
		runs     string
	}{
		"delay":          {Fault{Delay: time.Hour}, true, "2"},
		"drop replies":   {Fault{DropReplies: true}, true, "2"},
		"reset on reply": {Fault{ResetOnReply: true}, false, "2"},
		"reset":          {Fault{Reset: true}, false, "1"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := Start(t)
			p := NewProxy(t, s.Addr)
			rdb := newShortTimeoutClient(t, p.Addr)
			requireNoError(t, "INCR", rdb.Incr(t.Context(), "runs").Err())
			if actual := p.CountConns(); actual != 1 {
				t.Errorf("CountConns = %d, expected 1", actual)
			}

			p.Set(test.fault)
			err := rdb.Incr(t.Context(), "runs").Err()
			if err == nil || errors.Is(err, os.ErrDeadlineExceeded) != test.timesOut {
				t.Errorf("INCR under the fault: %v, expected an error with timeout = %t", err, test.timesOut)
			}
			waitUntilNoError(t, "the connection closes", func() error {
				if n := p.CountConns(); n > 0 {
					return fmt.Errorf("%d still open", n)
				}
				return nil
			})

			p.Set(Fault{})
			if actual, err := rdb.Get(t.Context(), "runs").Result(); actual != test.runs {
				t.Errorf("INCR ran %s times (%v), expected %s", actual, err, test.runs)
			}
		})
	}
}
