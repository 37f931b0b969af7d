package main

import (
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
)

// startBroker embeds a server with TLS on loopback, and returns how to connect to it.
func startBroker(options *server.Options) (connect func() (*nats.Conn, error), err error) {
	serverTLS, clientTLS, err := selfSigned()
	if err != nil {
		return nil, err
	}
	options.Host, options.Port, options.TLSConfig = "127.0.0.1", server.RANDOM_PORT, serverTLS
	options.NoLog, options.NoSigs = true, true
	broker, err := server.NewServer(options)
	if err != nil {
		return nil, err
	}
	broker.Start()
	if !broker.ReadyForConnections(time.Minute) {
		return nil, errors.New("the NATS server did not start")
	}
	return func() (*nats.Conn, error) { return nats.Connect(broker.ClientURL(), nats.Secure(clientTLS)) }, nil
}

// startNATS uses core NATS, which neither signs nor stores.
func startNATS(_ context.Context, _ string, s shape, deliver deliverFunc) ([]publishFunc, error) {
	connect, err := startBroker(&server.Options{})
	if err != nil {
		return nil, err
	}
	for i := range s.subscribers {
		conn, err := connect()
		if err != nil {
			return nil, err
		}
		if _, err := conn.Subscribe("events", func(m *nats.Msg) { deliver(i, m.Data, nil) }); err != nil {
			return nil, err
		}
		if err := conn.Flush(); err != nil {
			return nil, err
		}
	}
	conn, err := connect()
	return []publishFunc{func(_ int, event []byte) error { return conn.Publish("events", event) }}, err
}

func selfSigned() (forServer, forClient *tls.Config, err error) {
	public, private, err := ed25519.GenerateKey(rand.Reader)
	if err != nil {
		return nil, nil, err
	}
	template := &x509.Certificate{NotAfter: time.Now().Add(time.Hour), IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}}
	der, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	if err != nil {
		return nil, nil, err
	}
	certificate, err := x509.ParseCertificate(der)
	if err != nil {
		return nil, nil, err
	}
	roots := x509.NewCertPool()
	roots.AddCert(certificate)
	return &tls.Config{Certificates: []tls.Certificate{{Certificate: [][]byte{der}, PrivateKey: private}}}, &tls.Config{RootCAs: roots}, nil
}
