package httpapi

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"

	"github.com/hedgerow-p2p/hedgerow/internal/api"
	"github.com/hedgerow-p2p/hedgerow/internal/endpoint"
	"github.com/hedgerow-p2p/hedgerow/node/report"
)

// maxTokenBytes bounds the body that asks for a token. It has room for the most grants of the longest kind.
const maxTokenBytes = 1 << 20

func (s *Server) listTokens(w http.ResponseWriter, _ *http.Request) {
	endpoint.WriteJSON(w, http.StatusOK, s.node.Tokens())
}

func (s *Server) addToken(w http.ResponseWriter, r *http.Request) {
	var wanted report.Token
	decoder := json.NewDecoder(http.MaxBytesReader(w, r.Body, maxTokenBytes))
	decoder.DisallowUnknownFields() // A misspelt "expires" must not make a token that lasts for ever.
	err := decoder.Decode(&wanted)
	if err == nil && decoder.More() {
		err = errors.New("more follows the object")
	}
	if err != nil {
		endpoint.WriteError(w, http.StatusBadRequest,
			fmt.Errorf(`the body is a JSON object such as {"name": "dashboard", "subscribe": ["quakes"]}: %w`, err))
		return
	}
	secret, err := s.node.AddToken(r.Context(), wanted)
	answerWith(w, api.NewToken{Secret: secret}, err)
}

func (s *Server) removeToken(w http.ResponseWriter, r *http.Request) {
	answerEmpty(w, s.node.RemoveToken(r.PathValue("name")))
}
