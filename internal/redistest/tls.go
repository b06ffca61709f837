package redistest

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"net"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"
)

// StartTLS runs a server that also listens on a TLS port, and returns it with
// the options of a client for that port.
func StartTLS(t TB, args ...string) (*Server, *redis.Options) {
	t.Helper()
	pemPath, roots := writeCertificate(t)
	var port string
	server := startServer(t, func() []string {
		port = findFreePort(t)
		return append([]string{"--tls-port", port, "--tls-cert-file", pemPath, "--tls-key-file", pemPath, "--tls-auth-clients", "no"}, args...)
	})
	return server, &redis.Options{Addr: net.JoinHostPort(loopback, port), TLSConfig: &tls.Config{RootCAs: roots}}
}

// writeCertificate writes a self-signed certificate for the loopback address,
// and its private key, to one file.
func writeCertificate(t TB) (pemPath string, roots *x509.CertPool) {
	t.Helper()
	publicKey, privateKey, err := ed25519.GenerateKey(nil)
	requireNoError(t, "generate a key", err)
	template := &x509.Certificate{IPAddresses: []net.IP{net.ParseIP(loopback)}, NotAfter: time.Now().Add(24 * time.Hour)}
	certificateDER, err := x509.CreateCertificate(rand.Reader, template, template, publicKey, privateKey)
	requireNoError(t, "create a certificate", err)
	keyDER, err := x509.MarshalPKCS8PrivateKey(privateKey)
	requireNoError(t, "encode the key", err)

	certificatePEM := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificateDER})
	keyPEM := pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER})
	pemPath = filepath.Join(createTempDirectory(t), "server.pem")
	requireNoError(t, "write the certificate", os.WriteFile(pemPath, slices.Concat(certificatePEM, keyPEM), 0o600))
	roots = x509.NewCertPool()
	roots.AppendCertsFromPEM(certificatePEM)
	return pemPath, roots
}
