package recent

import (
	"context"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

func TestOnlyACallerAfterAPauseWaitsForASlowFetch(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const life, slow = 2 * time.Second, 3 * time.Second
		var fetching sync.WaitGroup
		defer fetching.Wait()
		fetches, takes := 0, slow
		v := &Value[int]{Life: life, Go: fetching.Go, Fetch: func() int {
			time.Sleep(takes)
			fetches++
			return fetches
		}}
		expect := func(ctx context.Context, why string, want int, wait time.Duration) {
			t.Helper()
			asked := time.Now()
			if got := v.Get(ctx); got != want || time.Since(asked) != wait {
				t.Errorf("%s: got result %d after %v, want %d after %v", why, got, time.Since(asked), want, wait)
			}
		}
		expect(t.Context(), "the first caller", 1, slow)
		expect(t.Context(), "a caller that polls", 1, patience)
		expect(t.Context(), "the next, during the same fetch", 1, 0)
		fetching.Wait()

		time.Sleep(standInFor)
		expect(t.Context(), "a caller after a pause", 3, slow)
		takes = patience / 2
		expect(t.Context(), "a caller that polls a quick fetch", 4, takes)
		expect(t.Context(), "a caller within the result's life", 4, 0)

		time.Sleep(time.Hour)
		ended, cancel := context.WithCancel(t.Context())
		cancel()
		expect(ended, "a caller that has given up", 4, 0)
	})
}
