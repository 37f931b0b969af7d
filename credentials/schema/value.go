package schema

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/shopspring/decimal"
	"golang.org/x/text/unicode/norm"
)

const (
	// Comparing decimals costs as much as their digits written out in full.
	maxNumberLength = 100
	maxExponent     = 400
	// MaxRoutedString bounds a string that becomes a credential.
	MaxRoutedString = 1024
)

// A Value is one attribute of one event. The zero Value is missing.
type Value struct {
	Present bool
	Bool    bool
	// Text is a string in NFC, a time in ISO 8601, or a number or boolean as it
	// was written.
	Text string

	// Most numbers fit fixed, and cost no allocation. wide holds any other.
	fixed fixed
	wide  *decimal.Decimal
}

// Number returns a number, or a time's seconds since 1970.
func (v Value) Number() decimal.Decimal {
	if v.wide != nil {
		return *v.wide
	}
	return v.fixed.decimal()
}

// IsInteger reports whether the Number is whole.
func (v Value) IsInteger() bool {
	if v.wide != nil {
		return v.wide.IsInteger()
	}
	return v.fixed%fixedOne == 0
}

// Compare orders two values by their Number.
func (v Value) Compare(other Value) int {
	if v.wide == nil && other.wide == nil {
		return cmp.Compare(v.fixed, other.fixed)
	}
	return v.Number().Cmp(other.Number())
}

// ValueOf returns the value whose Number is n.
func (a *Attribute) ValueOf(n decimal.Decimal) Value {
	return Value{Present: true, Text: a.Format(n), wide: &n}
}

// Values holds an event's attributes, by Attribute.Index.
type Values []Value

// ParseLiteral reads text as a value of the attribute's kind. It lets an
// integer have a fraction, as the operand of a comparison may.
func (a *Attribute) ParseLiteral(text string) (Value, error) {
	v := Value{Present: true, Text: text}
	var err error
	switch a.Kind {
	case Number, Integer:
		var fits bool
		v.fixed, fits = parseFixed(text)
		if !fits {
			v.wide = new(decimal.Decimal)
			*v.wide, err = parseDecimal(text)
		}
	case Time:
		return parseTime(text, a.Layout)
	case Boolean:
		v.Bool = strings.EqualFold(text, "true")
		if !v.Bool && !strings.EqualFold(text, "false") {
			err = fmt.Errorf("%.40q is not true or false", text)
		}
	case String:
		v.Text = norm.NFC.String(text)
		if !utf8.ValidString(text) {
			err = errors.New("the string is not UTF-8 text")
		} else if a.Use != Filter && len(v.Text) > MaxRoutedString {
			err = fmt.Errorf(`the string has %d bytes; the limit is %d unless use = "filter"`, len(v.Text), MaxRoutedString)
		}
	}
	return v, err
}

func parseDecimal(text string) (decimal.Decimal, error) {
	if len(text) > maxNumberLength {
		return decimal.Zero, fmt.Errorf("a number may have at most %d characters", maxNumberLength)
	}
	n, err := decimal.NewFromString(text)
	// The library reads ".-5" as -0.05.
	if err != nil || strings.Contains(text, ".-") || strings.Contains(text, ".+") {
		return decimal.Zero, fmt.Errorf("%.40q is not a number", text)
	}
	if n.Exponent() > maxExponent || n.Exponent() < -maxExponent {
		return decimal.Zero, fmt.Errorf("the exponent of %s is beyond ±%d", text, maxExponent)
	}
	return n, nil
}
