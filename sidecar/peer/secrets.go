package peer

import (
	"crypto/ed25519"
	"crypto/hkdf"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"fmt"
	"math/big"
	"slices"
	"time"
)

const (
	secretBytes = 32
	serverName  = "raftsidecar"
)

// certificateTime is "now" for every certificate check, so that no node's clock matters.
var certificateTime = time.Date(2020, time.January, 1, 0, 0, 0, 0, time.UTC)

// DeriveKeys gives a 32-byte key for each secret, unrelated to the keys for any other purpose.
func DeriveKeys(secrets [][]byte, purpose string) ([][]byte, error) {
	if len(secrets) == 0 {
		return nil, errors.New("there is no secret: make one with `raftsidecar keygen`")
	}
	keys := make([][]byte, len(secrets))
	for i, secret := range secrets {
		if len(secret) != secretBytes {
			return nil, fmt.Errorf("secret %d has %d bytes, not %d: make one with `raftsidecar keygen`", i+1, len(secret), secretBytes)
		}
		var err error
		if keys[i], err = hkdf.Key(sha256.New, secret, nil, "raftsidecar v1 "+purpose, 32); err != nil {
			return nil, err
		}
	}
	return keys, nil
}

// authority stands for a secret: it is the public key of the CA derived from it.
type authority [ed25519.PublicKeySize]byte

// credentials prove the first secret, and accept a proof of any.
type credentials struct {
	authorities []authority
	config      *tls.Config
}

func (c *credentials) accepts(a authority) bool { return slices.Contains(c.authorities, a) }

func newCredentials(secrets [][]byte) (*credentials, error) {
	seeds, err := DeriveKeys(secrets, "certificate authority")
	if err != nil {
		return nil, err
	}
	roots := x509.NewCertPool()
	c := &credentials{config: &tls.Config{
		MinVersion: tls.VersionTLS13,
		ServerName: serverName,
		RootCAs:    roots,
		ClientCAs:  roots,
		ClientAuth: tls.RequireAndVerifyClientCert,
		Time:       func() time.Time { return certificateTime },
		// A resumed session would skip the proof of a secret that has been dropped since.
		SessionTicketsDisabled:      true,
		DynamicRecordSizingDisabled: true,
	}}
	for i, seed := range seeds {
		key := ed25519.NewKeyFromSeed(seed)
		template := certificateTemplate("raftsidecar cluster")
		template.IsCA, template.BasicConstraintsValid, template.KeyUsage = true, true, x509.KeyUsageCertSign
		root, err := issue(template, template, key, key)
		if err != nil {
			return nil, err
		}
		roots.AddCert(root)
		c.authorities = append(c.authorities, authorityOf(root))
		if i > 0 {
			continue
		}
		own, err := nodeCertificate(root, key)
		if err != nil {
			return nil, err
		}
		c.config.Certificates = []tls.Certificate{own}
	}
	return c, nil
}

func nodeCertificate(root *x509.Certificate, rootKey ed25519.PrivateKey) (tls.Certificate, error) {
	_, key, err := ed25519.GenerateKey(rand.Reader)
	if err != nil {
		return tls.Certificate{}, err
	}
	template := certificateTemplate("raftsidecar node")
	template.DNSNames, template.KeyUsage = []string{serverName}, x509.KeyUsageDigitalSignature
	template.ExtKeyUsage = []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth}
	leaf, err := issue(template, root, key, rootKey)
	if err != nil {
		return tls.Certificate{}, err
	}
	return tls.Certificate{Certificate: [][]byte{leaf.Raw}, PrivateKey: key, Leaf: leaf}, nil
}

func certificateTemplate(name string) *x509.Certificate {
	return &x509.Certificate{
		SerialNumber: big.NewInt(1),
		Subject:      pkix.Name{CommonName: name},
		NotBefore:    certificateTime.Add(-time.Hour),
		NotAfter:     certificateTime.Add(time.Hour),
	}
}

func issue(template, parent *x509.Certificate, key, parentKey ed25519.PrivateKey) (*x509.Certificate, error) {
	encoded, err := x509.CreateCertificate(rand.Reader, template, parent, key.Public(), parentKey)
	if err != nil {
		return nil, err
	}
	return x509.ParseCertificate(encoded)
}

func authorityOf(root *x509.Certificate) (a authority) {
	key, _ := root.PublicKey.(ed25519.PublicKey)
	copy(a[:], key)
	return a
}

// provenBy gives the secret that the other side of a finished handshake proved.
func provenBy(conn *tls.Conn) authority {
	chain := conn.ConnectionState().VerifiedChains[0]
	return authorityOf(chain[len(chain)-1])
}
