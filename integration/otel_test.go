package integration

import (
	"context"
	"testing"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	sdk "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/internal/limittest"
)

type otelObserver struct {
	decisions metric.Int64Counter
	outages   metric.Int64UpDownCounter
}

func (o otelObserver) Decided(e ratelimit.Event) {
	o.decisions.Add(context.Background(), 1, metric.WithAttributes(
		attribute.String("policy", e.Policy), attribute.Stringer("outcome", e.Outcome), attribute.Stringer("source", e.Source)))
}

func (o otelObserver) OutageChanged(outage ratelimit.Outage) {
	if outage.Err != nil {
		o.outages.Add(context.Background(), 1)
	} else {
		o.outages.Add(context.Background(), -1)
	}
}

func TestObserver_RecordsOpenTelemetryMetrics(t *testing.T) {
	reader := sdk.NewManualReader()
	meter := sdk.NewMeterProvider(sdk.WithReader(reader)).Meter("ratelimit")
	decisions, err := meter.Int64Counter("ratelimit.decisions")
	requireNoError(t, err)
	outages, err := meter.Int64UpDownCounter("ratelimit.outages")
	requireNoError(t, err)
	lim := limittest.NewLimiter(t, ratelimit.Config{
		Observer: otelObserver{decisions, outages},
		Policies: []ratelimit.Policy{{Name: "api", Limits: []algorithms.Limit{algorithms.SlidingWindow(2, time.Hour)}}},
	})
	for range 5 {
		_, err := lim.Allow(t.Context(), "api", "k")
		requireNoError(t, err)
	}

	var collected metricdata.ResourceMetrics
	requireNoError(t, reader.Collect(t.Context(), &collected))
	countsByOutcome := map[string]int64{}
	for _, point := range collected.ScopeMetrics[0].Metrics[0].Data.(metricdata.Sum[int64]).DataPoints {
		outcome, _ := point.Attributes.Value("outcome")
		countsByOutcome[outcome.AsString()] = point.Value
	}
	if countsByOutcome["allowed"] != 2 || countsByOutcome["refused"] != 3 {
		t.Errorf("counts %v, expected 2 allowed and 3 refused", countsByOutcome)
	}
}
