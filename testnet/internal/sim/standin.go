package sim

import (
	"crypto/sha256"
	"io"
	"strings"

	"github.com/hedgerow-p2p/hedgerow/credentials/join"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
	"github.com/hedgerow-p2p/hedgerow/overlay"
)

// maxSealedRequests is the most subscribers whose connection requests are really
// encrypted. A larger run would spend its time on millions that do not open.
const maxSealedRequests = 500

// plainKeys stand in for join keys: a request names its credential in the clear.
type plainKeys struct {
	path   string
	class  join.Class
	finest bool
}

func newPlainKeys(seat *wire.SeatKey, levels int) (overlay.JoinKeys, error) {
	class := sha256.Sum256(seat.GetPath())
	return &plainKeys{path: string(seat.GetPath()), class: join.Class(class[:]), finest: len(seat.GetVouchers()) > levels}, nil
}

func (k *plainKeys) CanOpen() bool     { return true }
func (k *plainKeys) Finest() bool      { return k.finest }
func (k *plainKeys) Class() join.Class { return k.class }

func (k *plainKeys) Encrypt(request *wire.Request, showClass bool, random io.Reader) (secret join.Secret) {
	_, _ = random.Read(secret[:]) // the overlay's generator cannot fail
	var class join.Class
	if showClass {
		class = k.class
	}
	request.Id, request.Slots = secret[:], append(class[:], k.path...)
	return secret
}

func (k *plainKeys) Open(request *wire.Request) (join.Secret, join.Class, bool) {
	class, path := request.GetSlots()[:len(k.class)], request.GetSlots()[len(k.class):]
	if !strings.HasPrefix(string(path), k.path) {
		return join.Secret{}, join.Class{}, false
	}
	return join.Secret(request.GetId()), join.Class(class), true
}
