package keytext

import (
	"encoding/base64"
	"net/textproto"
	"strings"
)

// GetHeaderNormalizer returns the function that maps the equivalent spellings of
// a header's value to one, or nil if the value is opaque.
func GetHeaderNormalizer(canonicalName string) func(value string) string {
	switch canonicalName {
	case "Authorization", "Proxy-Authorization":
		return normalizeCredentials
	case "Host", "X-Forwarded-Host":
		return NormalizeHost
	}
	return nil
}

// NormalizeHost returns a Host header in lower case, without a port or trailing dots.
func NormalizeHost(host string) string {
	if colon := strings.LastIndexByte(host, ':'); colon > strings.LastIndexByte(host, ']') {
		host = host[:colon]
	}
	return strings.ToLower(strings.TrimRight(host, "."))
}

// conventionalSchemes keep the spelling under which their usage is stored. Any
// other scheme is capitalized like a header name.
var conventionalSchemes = [...]string{
	"Bearer", "Basic", "ApiKey", "AWS4-HMAC-SHA256", "DPoP", "GNAP", "HOBA", "JWT", "NTLM", "OAuth",
	"PrivateToken", "SCRAM-SHA-1", "SCRAM-SHA-256", "SharedKey", "SSWS", "vapid",
}

// normalizeCredentials rewrites "bearer  abc" as "Bearer abc". The scheme is
// case-insensitive (RFC 9110, section 11.1), and the credential is not.
func normalizeCredentials(value string) string {
	end := 0
	for end < len(value) && value[end] != ' ' && value[end] != '\t' {
		end++
	}
	if end == len(value) { // a credential without a scheme
		return value
	}
	scheme, credential := normalizeScheme(value[:end]), strings.TrimSpace(value[end:])
	if scheme == "Basic" {
		credential = normalizeBase64(credential)
	}
	if scheme == value[:end] && value[end] == ' ' && credential == value[end+1:] {
		return value
	}
	return scheme + " " + credential
}

func normalizeScheme(scheme string) string {
	for _, conventional := range conventionalSchemes {
		if strings.EqualFold(scheme, conventional) {
			return conventional
		}
	}
	return textproto.CanonicalMIMEHeaderKey(scheme)
}

// normalizeBase64 clears the unused bits before the padding, which decoders ignore.
func normalizeBase64(text string) string {
	const blockLength = 4
	if len(text) < blockLength || !strings.HasSuffix(text, "=") {
		return text
	}
	head, lastBlock := text[:len(text)-blockLength], text[len(text)-blockLength:]
	decoded, err := base64.StdEncoding.AppendDecode(make([]byte, 0, blockLength), []byte(lastBlock))
	encoded := base64.StdEncoding.AppendEncode(make([]byte, 0, blockLength), decoded)
	if err != nil || string(encoded) == lastBlock {
		return text
	}
	return head + string(encoded)
}
