// Package property has one test. It draws a schema, grants, filters and events from a seed, runs them through whole
// nodes with real keys in virtual time, and compares what each subscription gets with what package judge says.
package property
