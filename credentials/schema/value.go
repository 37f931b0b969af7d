package schema

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/shopspring/decimal"
	"github.com/tidwall/gjson"
	"golang.org/x/text/unicode/norm"
)

const (
	// Comparing decimals costs as much as their digits written out in full.
	maxNumberLength = 100
	maxExponent     = 400
	// maxRoutedString bounds a string that becomes a credential.
	maxRoutedString = 1024
)

// A Value is one attribute of one event. The zero Value is missing.
type Value struct {
	Present bool
	Number  decimal.Decimal
	Bool    bool
	// Text is a string in NFC, a time in ISO 8601, or a number or boolean as it
	// was written.
	Text string
}

// Values holds an event's attributes, by Attribute.Index.
type Values []Value

// A FieldError says which field of an event is wrong.
type FieldError struct {
	Field string
	Err   error
}

func (e *FieldError) Error() string { return fmt.Sprintf("field %q: %v", e.Field, e.Err) }
func (e *FieldError) Unwrap() error { return e.Err }

// ParseLiteral reads text as a value of the attribute's kind. It lets an
// integer have a fraction, as the operand of a comparison may.
func (a *Attribute) ParseLiteral(text string) (Value, error) {
	v := Value{Present: true, Text: text}
	var err error
	switch a.Kind {
	case Number, Integer:
		v.Number, err = parseDecimal(text)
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
		} else if a.Use != Filter && len(v.Text) > maxRoutedString {
			err = fmt.Errorf(`the string has %d bytes; the limit is %d unless use = "filter"`, len(v.Text), maxRoutedString)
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

// ReadEvent reads the attributes from a JSON event, each from its field.
func (t *Type) ReadEvent(object []byte) (Values, error) {
	return t.read(object, true, func(key string) (*Attribute, error) { return t.byField[key], nil })
}

// ReadAttributes reads a JSON object that holds attributes alone, by name.
func (t *Type) ReadAttributes(object []byte) (Values, error) {
	return t.read(object, false, t.Attribute)
}

func (t *Type) read(object []byte, nested bool, lookup func(key string) (*Attribute, error)) (Values, error) {
	parsed, err := parseObject(object)
	if err != nil {
		return nil, err
	}
	values := make(Values, len(t.Attributes))
	var seen uint64
	for key, raw := range parsed.ForEach {
		a, err := lookup(key.Str)
		switch {
		case a == nil:
		case seen&(1<<a.Index) != 0:
			err = errTwice
		default:
			seen |= 1 << a.Index
			values[a.Index], err = a.readJSON(raw)
		}
		if err != nil {
			return nil, &FieldError{Field: key.Str, Err: err}
		}
	}
	for _, a := range t.Attributes {
		if nested && seen&(1<<a.Index) == 0 && strings.Contains(a.Field, ".") {
			raw, err := follow(parsed, a.Field)
			if err == nil {
				values[a.Index], err = a.readJSON(raw)
			}
			if err != nil {
				return nil, &FieldError{Field: a.Field, Err: err}
			}
		}
		if a.Required && !values[a.Index].Present {
			return nil, &FieldError{Field: a.Field, Err: errors.New("it is required, but missing")}
		}
	}
	return values, nil
}

func parseObject(object []byte) (gjson.Result, error) {
	if !utf8.Valid(object) {
		return gjson.Result{}, errors.New("the event is not UTF-8 text")
	}
	if !json.Valid(object) {
		return gjson.Result{}, fmt.Errorf("the event is not JSON: %w", json.Unmarshal(object, new(json.RawMessage)))
	}
	parsed := gjson.ParseBytes(object)
	if !parsed.IsObject() {
		return gjson.Result{}, errors.New("an event is a JSON object, in braces")
	}
	return parsed, nil
}

func (a *Attribute) readJSON(raw gjson.Result) (Value, error) {
	switch {
	case raw.Type == gjson.Null:
		return Value{}, nil
	case raw.Type == gjson.String && (a.Kind == String || a.Kind == Time):
		return a.ParseLiteral(raw.Str)
	case a.Kind == Time:
		return Value{}, fmt.Errorf(`expected a time in a JSON string, such as "2024-01-31T14:30:00Z", found %.40s`, raw.Raw)
	case raw.IsBool() && a.Kind == Boolean:
		return a.ParseLiteral(raw.Raw)
	case raw.Type == gjson.Number && a.Kind.Numeric():
		v, err := a.ParseLiteral(raw.Raw)
		if err == nil && a.Kind == Integer && !v.Number.IsInteger() {
			err = fmt.Errorf("%s is not a whole number", raw.Raw)
		}
		return v, err
	}
	return Value{}, fmt.Errorf("expected a JSON %s, found %.40s", a.Kind, raw.Raw)
}
