package ratelimit

import (
	"errors"
	"fmt"
	"net/http"

	"github.com/ratelimit/ratelimit/internal/engine"
	"github.com/ratelimit/ratelimit/internal/rpcerror"
)

func (a *admission) writeRefusal(w http.ResponseWriter) {
	r := a.request
	// Outer mounts stay charged, so their limits can delay the retry further.
	if outer := findMountContext(r.Context()).findRetryRefusal(); outer.IsMoreRestrictive(&a.result) {
		a.result = outer
	}
	header := w.Header()
	preventCaching(header, &a.headers)
	a.writeHeaders(header)
	retryAfter := writeRetryAfter(header, &a.headers, &a.result)

	if onRefused := a.limiter.config.OnRefused; onRefused != nil {
		recorder := &statusRecorder{ResponseWriter: w, implicitStatus: http.StatusTooManyRequests}
		onRefused(recorder.exposeInterfaces(), r, a.buildDecision())
		if recorder.status != 0 {
			return
		}
	}
	if protocol := rpcerror.DetectProtocol(r); protocol != rpcerror.NotRPC {
		var decision Decision
		decision.setLimitResult(&a.result)
		protocol.WriteError(w, r, rpcerror.ResourceExhausted, decision.RetryAfter)
		return
	}

	body := append(a.key[:0], `{"error":"rate_limit_exceeded"`...)
	if retryAfter != "" {
		body = append(append(body, `,"retry_after":`...), retryAfter...)
	} else if capacity := a.result.Counter.Limit.Capacity(); a.result.RetryDelay == engine.InfiniteDelay && capacity > 0 {
		body = fmt.Appendf(body, `,"reason":"cost_exceeds_limit","cost":%d,"limit":%d`, a.check.Cost, capacity)
	}
	writeJSON(w, &a.headers, http.StatusTooManyRequests, append(body, '}'))
}

// writeError responds to a request that could not be decided. The cause is not for the client.
func (a *admission) writeError(w http.ResponseWriter, err error) {
	status := http.StatusServiceUnavailable
	code := rpcerror.Unavailable
	body := `{"error":"service_unavailable"}`
	if errors.Is(err, ErrNegativeCost) {
		status = http.StatusInternalServerError
		code = rpcerror.Internal
		body = `{"error":"internal_error"}`
	}
	preventCaching(w.Header(), &a.headers)

	if onError := a.limiter.config.OnError; onError != nil {
		recorder := &statusRecorder{ResponseWriter: w, implicitStatus: status}
		onError(recorder.exposeInterfaces(), a.request, err)
		if recorder.status != 0 {
			return
		}
	}
	if protocol := rpcerror.DetectProtocol(a.request); protocol != rpcerror.NotRPC {
		protocol.WriteError(w, a.request, code, 0)
		return
	}
	writeJSON(w, &a.headers, status, []byte(body))
}

func writeJSON(w http.ResponseWriter, arena *headerValueArena, status int, body []byte) {
	w.Header()["Content-Type"] = arena.newValue("application/json")
	w.WriteHeader(status)
	_, _ = w.Write(body) // fails only if the client has disconnected
}

// preventCaching removes the headers that outer middleware set for the handler's
// response. Like http.Error it keeps Content-Encoding, which a compressing writer may have set.
func preventCaching(header http.Header, arena *headerValueArena) {
	for name := range header {
		switch name {
		case "Expires", "Age", "Etag", "Last-Modified", "Surrogate-Control", "Edge-Control", "X-Accel-Expires",
			"Cdn-Cache-Control", "Cloudflare-Cdn-Cache-Control", "Vercel-Cdn-Cache-Control", "Netlify-Cdn-Cache-Control",
			"Content-Length", "Content-Range", "Content-Disposition", "Content-Language", "Content-Location",
			"Content-Digest", "Repr-Digest":
			delete(header, name)
		}
	}
	header["Cache-Control"] = arena.newValue("no-store")
}
