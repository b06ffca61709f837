package accesslog

import (
	"cmp"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"math"
	"net/http"
	"strconv"
	"strings"
	"time"
)

// jsonLine has the fields of both JSON formats, so that a line is decoded once.
type jsonLine struct {
	caddyFields
	traefikFields
}

type caddyFields struct {
	Logger    string         `json:"logger"`
	Timestamp jsontext.Value `json:"ts"`
	UserID    string         `json:"user_id"`
	Status    *int           `json:"status"`
	Request   *struct {
		ClientIP   string `json:"client_ip"`
		RemoteIP   string `json:"remote_ip"`
		RemoteAddr string `json:"remote_addr"` // before Caddy 2.5
		Method     string `json:"method"`
		Host       string `json:"host"`
		URI        string `json:"uri"`
		Headers    struct {
			ForwardedFor []string `json:"X-Forwarded-For"`
		} `json:"headers"`
	} `json:"request"`
}

type traefikFields struct {
	StartUTC, StartLocal                    string
	Time                                    jsontext.Value `json:"time"`
	ClientHost, ClientAddr, ClientUsername  string
	RequestMethod, RequestHost, RequestPath string
	DownstreamStatus                        *int
}

// Headers are client input, so they may be invalid UTF-8.
var jsonOptions = json.JoinOptions(jsontext.AllowInvalidUTF8(true), jsontext.AllowDuplicateNames(true))

func parseJSONLine(line string, entry *Entry) error {
	var fields jsonLine
	err := json.Unmarshal([]byte(line), &fields, jsonOptions)
	if typeErr, ok := errors.AsType[*json.SemanticError](err); ok {
		return fmt.Errorf("JSON field %.60q has a type that neither Caddy nor Traefik logs", typeErr.JSONPointer.LastToken())
	}
	switch {
	case err != nil:
		return errors.New("invalid JSON; expected one complete object on each line")
	case fields.Request != nil && fields.Status != nil:
		return fields.caddyFields.fillEntry(entry)
	case fields.DownstreamStatus != nil:
		return fields.traefikFields.fillEntry(entry)
	}
	return errors.New(`JSON object is not an access log entry; expected "request" and "status" (Caddy) or "DownstreamStatus" (Traefik)`)
}

func (f *caddyFields) fillEntry(entry *Entry) (err error) {
	// The error and debug loggers repeat requests that the access logger also has.
	if f.Logger != "" && !strings.HasPrefix(f.Logger, "http.log.access") {
		return fmt.Errorf("logger (%.60q) is not Caddy's http.log.access", f.Logger)
	}
	entry.UnixMicros, err = parseJSONTimestamp("ts", string(f.Timestamp))
	if err != nil {
		return err
	}
	request := f.Request
	entry.Format, entry.User, entry.Host = Caddy, f.UserID, request.Host
	entry.Status = cmp.Or(*f.Status, http.StatusOK) // Caddy logs 0 for net/http's implicit 200
	entry.setRequest(request.Method, request.URI)
	if request.ClientIP == "" || request.ClientIP == request.RemoteIP { // otherwise Caddy has resolved the header
		entry.ForwardedFor = strings.Join(request.Headers.ForwardedFor, ",")
	}
	return entry.setClientAddress(cmp.Or(request.ClientIP, request.RemoteIP, request.RemoteAddr))
}

func (f *traefikFields) fillEntry(entry *Entry) (err error) {
	entry.UnixMicros, err = parseJSONTimestamp("StartUTC", cmp.Or(f.StartUTC, f.StartLocal, string(f.Time)))
	if err != nil {
		return err
	}
	entry.Format, entry.User, entry.Host = Traefik, dropPlaceholder(f.ClientUsername), f.RequestHost
	entry.Status = *f.DownstreamStatus
	if f.RequestMethod == "" || f.RequestPath == "" && f.RequestMethod != http.MethodConnect {
		return errors.New(`expected the fields "RequestMethod" and "RequestPath" in a Traefik line`)
	}
	entry.setRequest(f.RequestMethod, f.RequestPath)

	// Behind a proxy that Traefik trusts, ClientHost is the whole X-Forwarded-For
	// header, of which the client controls all but the last element.
	earlierHops, lastHop := cutLastHop(cmp.Or(f.ClientHost, f.ClientAddr))
	entry.ForwardedFor = earlierHops
	return entry.setClientAddress(lastHop)
}

// jsonTimeLayouts are the text forms of Caddy's time_format. Each also accepts
// fractional seconds.
var jsonTimeLayouts = [...]string{time.RFC3339, "2006-01-02T15:04:05Z0700", "2006/01/02 15:04:05", commonTimeLayout}

// parseJSONTimestamp returns the Unix microseconds of a JSON string or number.
func parseJSONTimestamp(fieldName, value string) (int64, error) {
	value = strings.ReplaceAll(strings.Trim(value, `"`), `\/`, "/")
	if number, err := strconv.ParseFloat(value, 64); err == nil {
		// From 1990 to 2100, the ranges of the units do not overlap.
		for _, microsPerUnit := range [...]float64{1e6, 1e3, 1, 1e-3} {
			if micros := number * microsPerUnit; micros >= minUnixMicros && micros < maxUnixMicros {
				return int64(math.Round(micros)), nil
			}
		}
	}
	for _, layout := range jsonTimeLayouts {
		if timestamp, err := time.Parse(layout, value); err == nil {
			return timestamp.UnixMicro(), nil
		}
	}
	return 0, fmt.Errorf("field %s (%.60q) must be a Unix time or an RFC 3339 timestamp between 1990 and 2099", fieldName, value)
}
