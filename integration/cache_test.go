package integration

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/limittest"
)

const cachingProxyConfig = `daemon off; master_process off; pid nginx.pid; events {}
http {
  access_log off;
  client_body_temp_path body; proxy_temp_path proxy; fastcgi_temp_path fastcgi; uwsgi_temp_path uwsgi; scgi_temp_path scgi;
  proxy_cache_path cache keys_zone=pages:1m;
  server {
    listen %s;
    location / {
      proxy_pass %s;
      proxy_cache pages;
      add_header X-Cache $upstream_cache_status always;
    }
  }
}`

func TestNginxCache_DoesNotStoreRefusal(t *testing.T) {
	requireProgram(t, "nginx")
	limited := ratelimit.PerIP(1, time.Hour, "127.0.0.1")(limittest.OKHandler)
	upstream := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Cache-Control", "public, max-age=300")
		w.Header().Set("X-Accel-Expires", "300")
		limited.ServeHTTP(w, r)
	}))
	defer upstream.Close()
	address, directory := findFreeAddress(t), t.TempDir()
	configPath := writeFile(t, directory, "nginx.conf", fmt.Sprintf(cachingProxyConfig, address, upstream.URL))
	startServer(t, address, new(limittest.Log), "nginx", "-p", directory, "-e", "stderr", "-c", configPath)

	for _, step := range []struct{ client, path, expected string }{
		{"192.0.2.1", "/first", "200 MISS"},
		{"192.0.2.1", "/second", "429 MISS"},
		{"192.0.2.2", "/second", "200 MISS"},
		{"192.0.2.3", "/second", "200 HIT"},
	} {
		request := newRequest(t, http.MethodGet, "http://"+address+step.path, nil)
		request.Header.Set("X-Forwarded-For", step.client)
		result := sendRequest(t, http.DefaultClient, request)
		if actual := fmt.Sprint(result.status, " ", result.header.Get("X-Cache")); actual != step.expected {
			t.Errorf("%s requests %s: %s, expected %s", step.client, step.path, actual, step.expected)
		}
	}
}
