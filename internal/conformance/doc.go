// Package conformance has only tests, which hold every release to the formats
// of those before it: the vectors and state folders in testdata, the limits on input,
// and fuzzing that starts from the vectors. docs/development.md describes the files.
package conformance
