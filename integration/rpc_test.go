package integration

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"strconv"
	"testing"
	"time"

	"connectrpc.com/connect/v2"
	"connectrpc.com/connect/v2/connecthttp"
	"connectrpc.com/connect/v2/connectproto"
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/internal/limittest"
)

const rpcRetryDelay = 90*time.Second + 500*time.Millisecond

// rpcFailures are the configurations of a limiter that fails every call, by the expected code.
var rpcFailures = map[codes.Code]func(*ratelimit.Config){
	codes.ResourceExhausted: func(*ratelimit.Config) {},
	codes.Internal: func(config *ratelimit.Config) {
		config.Policies[0].Cost = func(*http.Request) int { return -1 }
	},
	codes.Unavailable: func(config *ratelimit.Config) {
		backend := limittest.NewFakeBackend(nil)
		backend.SetFault(limittest.FaultRejected)
		config.Backend = backend
		config.Policies[0].OnOutage = ratelimit.RefuseAll
	},
}

// startLimitedRPCServer serves gRPC health checks through net/http, over HTTP/1
// and unencrypted HTTP/2, with a limit of one call on a stopped clock.
func startLimitedRPCServer(t *testing.T, configure func(*ratelimit.Config)) (*httptest.Server, *ratelimit.Limiter) {
	config := ratelimit.Config{
		Clock:    func() time.Time { return limittest.StartTime },
		Logger:   slog.New(slog.DiscardHandler),
		Policies: []ratelimit.Policy{{Name: "rpc", Key: ratelimit.Global, Limits: []algorithms.Limit{algorithms.SlidingLog(1, rpcRetryDelay)}}},
	}
	configure(&config)
	lim := limittest.NewLimiter(t, config)
	grpcServer := grpc.NewServer()
	healthpb.RegisterHealthServer(grpcServer, health.NewServer())
	server := httptest.NewUnstartedServer(lim.Handler(grpcServer))
	server.Config.Protocols = new(http.Protocols)
	server.Config.Protocols.SetHTTP1(true)
	server.Config.Protocols.SetUnencryptedHTTP2(true)
	server.Start()
	t.Cleanup(server.Close)
	return server, lim
}

func newHealthClient(t *testing.T, address string) healthpb.HealthClient {
	conn, err := grpc.NewClient("passthrough:///"+address, grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithNoProxy())
	requireNoError(t, err)
	t.Cleanup(func() { conn.Close() })
	return healthpb.NewHealthClient(conn)
}

func getGRPCRetryDelay(err error) time.Duration {
	for _, detail := range status.Convert(err).Details() {
		if info, ok := detail.(*errdetails.RetryInfo); ok {
			return info.GetRetryDelay().AsDuration()
		}
	}
	return 0
}

func assertRPCError(t *testing.T, err error, code, expected codes.Code, delay time.Duration) {
	t.Helper()
	var expectedDelay time.Duration
	if expected == codes.ResourceExhausted {
		expectedDelay = rpcRetryDelay
	}
	if code != expected || delay != expectedDelay {
		t.Errorf("error %v with retry delay %v, expected %v with %v", err, delay, expected, expectedDelay)
	}
}

func TestGRPCClient_GetsStatusAndRetryDelayFromHandler(t *testing.T) {
	for expected, configure := range rpcFailures {
		server, _ := startLimitedRPCServer(t, configure)
		client := newHealthClient(t, server.Listener.Addr().String())
		if expected == codes.ResourceExhausted {
			var header metadata.MD
			_, err := client.Check(t.Context(), &healthpb.HealthCheckRequest{}, grpc.Header(&header))
			if err != nil || len(header.Get("x-ratelimit-remaining")) != 1 {
				t.Errorf("the first call returned %v with metadata %v", err, header)
			}
		}
		_, err := client.Check(t.Context(), &healthpb.HealthCheckRequest{})
		assertRPCError(t, err, status.Code(err), expected, getGRPCRetryDelay(err))

		stream, err := client.Watch(t.Context(), &healthpb.HealthCheckRequest{})
		requireNoError(t, err)
		_, err = stream.Recv()
		assertRPCError(t, err, status.Code(err), expected, getGRPCRetryDelay(err))
	}
}

func callConnect(ctx context.Context, client *connect.Client, streamType connect.StreamType) error {
	spec := connect.Spec{StreamType: streamType, Procedure: healthpb.Health_Check_FullMethodName, IdempotencyLevel: connect.IdempotencyNoSideEffects}
	if streamType == connect.StreamTypeUnary {
		return client.CallUnary(ctx, spec, new(healthpb.HealthCheckRequest), new(healthpb.HealthCheckResponse))
	}
	stream, err := client.CallServerStream(ctx, spec, new(healthpb.HealthCheckRequest))
	if err != nil {
		return err
	}
	defer stream.Close()
	return stream.Receive(new(healthpb.HealthCheckResponse))
}

func getConnectRetryDelay(t *testing.T, err error) time.Duration {
	connectErr, ok := errors.AsType[*connect.Error](err)
	if !ok || len(connectErr.Details()) == 0 {
		return 0
	}
	message, err := connectproto.UnmarshalErrorDetail(connectErr.Details()[0])
	requireNoError(t, err)
	return message.(*errdetails.RetryInfo).GetRetryDelay().AsDuration()
}

func TestConnectClient_GetsStatusAndRetryDelayFromHandler(t *testing.T) {
	http2 := &http.Transport{Protocols: new(http.Protocols)}
	http2.Protocols.SetUnencryptedHTTP2(true)
	defer http2.CloseIdleConnections()
	for expected, configure := range rpcFailures {
		server, lim := startLimitedRPCServer(t, configure)
		_, _ = lim.Allow(t.Context(), "rpc", "global") // exhausts the limit, if the backend is available
		for name, transport := range map[string]connect.Transport{
			"Connect":      connecthttp.NewTransport(server.Client(), server.URL),
			"Connect JSON": connecthttp.NewTransport(server.Client(), server.URL, connecthttp.WithProtoJSON()),
			"Connect GET":  connecthttp.NewTransport(server.Client(), server.URL, connecthttp.WithHTTPGet()),
			"gRPC-Web":     connecthttp.NewTransport(server.Client(), server.URL, connecthttp.WithGRPCWeb()),
			"gRPC":         connecthttp.NewTransport(&http.Client{Transport: http2}, server.URL, connecthttp.WithGRPC()),
		} {
			t.Run(expected.String()+"/"+name, func(t *testing.T) {
				for _, streamType := range []connect.StreamType{connect.StreamTypeUnary, connect.StreamTypeServer} {
					err := callConnect(t.Context(), connect.NewClient(transport), streamType)
					assertRPCError(t, err, codes.Code(connect.CodeOf(err)), expected, getConnectRetryDelay(t, err))
				}
			})
		}
	}
}

func newGRPCInterceptor(lim *ratelimit.Limiter, getKey func(context.Context) string) grpc.UnaryServerInterceptor {
	httpStatuses := map[codes.Code]int{codes.OK: 200, codes.Unauthenticated: 401, codes.PermissionDenied: 403}
	return func(ctx context.Context, request any, _ *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
		res, err := lim.Reserve(ctx, ratelimit.Charge{Policy: "login", Key: getKey(ctx)})
		if err != nil {
			return nil, status.Error(codes.Unavailable, "service unavailable")
		}
		httpStatus := http.StatusInternalServerError // for any other code, or a panic
		defer func() { res.Commit(httpStatus) }()
		header := http.Header{}
		res.WriteHeaders(header)
		for name, values := range header {
			_ = grpc.SetHeader(ctx, metadata.Pairs(name, values[0]))
		}
		if decision := res.Decision(); !decision.Allowed {
			retryInfo := &errdetails.RetryInfo{RetryDelay: durationpb.New(decision.RetryAfter)}
			refusal, _ := status.New(codes.ResourceExhausted, "rate limit exceeded").WithDetails(retryInfo)
			return nil, refusal.Err()
		}
		response, err := handler(ctx, request)
		httpStatus = cmp.Or(httpStatuses[status.Code(err)], httpStatus)
		return response, err
	}
}

// A loginService rejects every service name except "valid" as unauthenticated.
type loginService struct {
	healthpb.UnimplementedHealthServer
}

func (loginService) Check(_ context.Context, request *healthpb.HealthCheckRequest) (*healthpb.HealthCheckResponse, error) {
	if request.GetService() != "valid" {
		return nil, status.Error(codes.Unauthenticated, "invalid password")
	}
	return &healthpb.HealthCheckResponse{}, nil
}

func TestGRPCInterceptor_FiveFailuresLockOut(t *testing.T) {
	server := grpc.NewServer(grpc.UnaryInterceptor(newGRPCInterceptor(newLoginLimiter(t), func(ctx context.Context) string {
		client, _ := peer.FromContext(ctx)
		return client.Addr.(*net.TCPAddr).IP.String()
	})))
	healthpb.RegisterHealthServer(server, loginService{})
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	requireNoError(t, err)
	go func() { _ = server.Serve(listener) }() // ends at Stop
	defer server.Stop()

	client := newHealthClient(t, listener.Addr().String())
	for i, httpStatus := range loginStatuses {
		expected := map[int]codes.Code{200: codes.OK, 401: codes.Unauthenticated, 429: codes.ResourceExhausted}[httpStatus]
		var header metadata.MD
		_, err := client.Check(t.Context(), &healthpb.HealthCheckRequest{Service: []string{"valid", "invalid"}[i%2]}, grpc.Header(&header))
		remaining := header.Get("x-ratelimit-remaining")
		if status.Code(err) != expected || len(remaining) != 1 || remaining[0] != strconv.Itoa(max(0, 4-i/2)) {
			t.Fatalf("call %d: %v with metadata %v, expected %v with %d remaining", i+1, err, header, expected, max(0, 4-i/2))
		}
		if isLockedOut := getGRPCRetryDelay(err) > 50*time.Minute; isLockedOut != (expected == codes.ResourceExhausted) {
			t.Fatalf("call %d: %v with retry delay %v", i+1, err, getGRPCRetryDelay(err))
		}
	}
}
