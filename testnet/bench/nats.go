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

// startNATS embeds a server with TLS. Core NATS neither signs nor stores.
func startNATS(_ context.Context, _ string, s shape, deliver deliverFunc) ([]publishFunc, error) {
	serverTLS, clientTLS, err := selfSigned()
	if err != nil {
		return nil, err
	}
	broker, err := server.NewServer(&server.Options{Host: "127.0.0.1", Port: server.RANDOM_PORT, TLSConfig: serverTLS, NoLog: true, NoSigs: true})
	if err != nil {
		return nil, err
	}
	broker.Start()
	if !broker.ReadyForConnections(time.Minute) {
		return nil, errors.New("the NATS server did not start")
	}
	for i := range s.subscribers {
		conn, err := nats.Connect(broker.ClientURL(), nats.Secure(clientTLS))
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
	conn, err := nats.Connect(broker.ClientURL(), nats.Secure(clientTLS))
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
