package endpoint

import (
	"crypto/rand"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/hedgerow-p2p/hedgerow/internal/statefile"
)

const (
	scrapeFile = "metrics.token"
	scrapePath = "/metrics"
)

// scrapeToken returns the folder's token for Prometheus, and makes one if there
// is none. Unlike the API's it outlasts a restart, and opens nothing else. The
// file holds the bare token, as Prometheus reads it.
func scrapeToken(dir string) (string, error) {
	path := filepath.Join(dir, scrapeFile)
	data, err := os.ReadFile(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return "", err
	}
	if token := strings.TrimSpace(string(data)); token != "" {
		return token, nil
	}
	token := rand.Text()
	return token, statefile.Write(path, []byte(token+"\n"))
}
