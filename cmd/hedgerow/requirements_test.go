package main

import "testing"

func TestReadersAndPublishers(t *testing.T) {
	s := newNetwork(t)
	lab := s.member("lab", "--publish", "quakes", "--attr", "site=Zürich")
	amateur := s.member("amateur", "--publish", "quakes")
	analyst := s.member("analyst", "--subscribe", "quakes", "--attr", "role=analyst")(
		"sub", "quakes", "--publishers", `site = "Zürich"`, "--count", "2").says("ready")
	guest := s.member("guest", "--subscribe", "quakes")("sub", "quakes").says("ready")

	amateur("pub", "quakes", "-m", `{"mag":1}`).exits(exitDone)
	lab("pub", "quakes", "-m", `{"mag":2}`, "--readers", `role = "analyst" or clearance = 'secret'`).exits(exitDone)
	lab("pub", "quakes", "-m", `{"mag":3}`).exits(exitDone)
	analyst.exits(exitDone).printed(`{"mag":2}`, `{"mag":3}`)
	guest.prints(`{"mag":1}`).prints(`{"mag":3}`).printed(`{"mag":1}`, `{"mag":3}`)
	s.start("status", "--json", "--dir", "guest").exits(exitDone).prints(`"withheld": 1`)

	lab("pub", "quakes", "-m", `{"mag":4}`, "--readers", "").exits(exitUsage).says("--readers: it is empty")
	lab("pub", "quakes", "-m", `{"mag":4}`, "--readers", "level >= 3").exits(exitUsage).says("keys cannot enforce >=")
	lab("sub", "quakes", "--publishers", "site = north").exits(exitUsage).says("--publishers: column 8")
}
