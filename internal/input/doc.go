// Package input reads what people write by hand: small files such as schemas,
// settings and tokens, lengths of time, and names that they may have mistyped.
package input
