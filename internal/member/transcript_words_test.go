package member_test

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/hedgerow-p2p/hedgerow/dissemination"
	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
	"github.com/hedgerow-p2p/hedgerow/dissemination/progress"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

// kindOf returns the name that link.proto gives to a frame's body.
func kindOf(frame *wire.Frame) string {
	m := frame.ProtoReflect()
	return strings.ReplaceAll(string(m.WhichOneof(m.Descriptor().Oneofs().Get(0)).Name()), "_", "-")
}

// describeFrame says what a frame holds, leaving out all that is random.
func (n *network) describeFrame(m feed.Message) string {
	switch body := m.Frame.GetBody().(type) {
	case *wire.Frame_Offer:
		return when(body.Offer.GetPublisher(), "as publisher")
	case *wire.Frame_FeedOpen:
		return join(n.feedNames[m.Feed.ID], when(len(m.Batches) > 0, describeBatches(m.Batches)))
	case *wire.Frame_Want:
		want := body.Want
		return join(n.feedName(want.GetFeed())+" after "+position(want.GetAfter()), when(want.GetPrompt(), "promptly"))
	case *wire.Frame_Data:
		data := body.Data
		start := fmt.Sprintf("%s after %d", n.feedNames[m.Feed.ID], data.GetAfter())
		return join(start, describeBatches(m.Batches), when(data.GetPull() != 0, "as pulled"))
	case *wire.Frame_Ack:
		return n.describeAck(body.Ack)
	case *wire.Frame_Pull:
		return n.describePull(body.Pull)
	case *wire.Frame_Listing:
		var names []string
		for _, f := range m.Page.Feeds {
			names = append(names, n.feedNames[f.ID])
		}
		return cmp.Or(join(names...), "of nothing")
	case *wire.Frame_Answer:
		answer := body.Answer
		return cmp.Or(join(
			when(answer.GetLacking(), "lacking"),
			when(answer.GetResumes() > 0, fmt.Sprint("has more after ", answer.GetResumes())),
			when(answer.GetOlder() > 0, fmt.Sprint("too old through ", answer.GetOlder())),
		), "with nothing more")
	}
	return ""
}

func (n *network) describeAck(ack *wire.Ack) string {
	parts := []string{count(int(ack.GetFrames()), "frame", "frames")}
	for _, c := range ack.GetCursors() {
		parts = append(parts,
			fmt.Sprintf("%s through %d", n.feedName(c.GetFeed()), c.GetThrough()),
			when(c.GetHeard() != c.GetThrough(), fmt.Sprint("heard of ", c.GetHeard())),
			when(c.GetStored() != nil, "stored "+describeRange(c.GetStored())))
	}
	return join(parts...)
}

func (n *network) describePull(pull *wire.Pull) string {
	if len(pull.GetFeed()) == 0 {
		return "to measure the link"
	}
	var ranges []string
	for _, r := range pull.GetRanges() {
		ranges = append(ranges, describeRange(r))
	}
	return join(n.feedName(pull.GetFeed())+" "+join(ranges...), when(len(pull.GetDigest()) > 0, "if the digest differs"))
}

func describeRange(r *wire.Range) string { return span(r.GetAfter()+1, r.GetThrough()) }

// describeBatches lists the events, and then how far the batches reach if that is further.
func describeBatches(batches []*feed.Batch) string {
	if len(batches) == 0 {
		return "nothing"
	}
	var parts []string
	var listed uint64
	for _, b := range batches {
		for _, e := range b.Events {
			parts, listed = append(parts, fmt.Sprint("#", e.Seq)), e.Seq
		}
	}
	last := batches[len(batches)-1]
	return join(strings.Join(parts, " "), when(last.Last() > listed, fmt.Sprint("watermark ", last.Last())), when(last.Final, "closed"))
}

func (n *network) describeGap(gap dissemination.Gap) string {
	open := when(gap.Open, "still open")
	switch {
	case gap.Feed == nil:
		return join("a possible gap of whole feeds", when(gap.Feeds > 0, count(int(gap.Feeds), "feed", "feeds")), open)
	case gap.Possible:
		return join(fmt.Sprintf("a possible gap in %s from #%d on", n.feedNames[gap.Feed.ID], gap.First), open)
	}
	return join(fmt.Sprintf("a gap in %s: %s", n.feedNames[gap.Feed.ID], span(gap.First, gap.Last)), open)
}

// describeCheckpoint says how far each feed has been read of which any has.
func (n *network) describeCheckpoint(point progress.Checkpoint) string {
	var positions []string
	for _, f := range n.feeds {
		s, known := point.Streams[f.Publisher]
		unread, found := s.Unread.First(progress.Whole(f))
		if !found {
			unread.After.Seq = progress.End
		}
		if known && unread.After.Seq > 0 {
			holes := when(s.Open.Overlaps(progress.Whole(f)), " with a hole")
			positions = append(positions, n.feedNames[f.ID]+" through "+position(unread.After.Seq)+holes)
		}
	}
	return cmp.Or(join(positions...), "nothing read")
}

func (n *network) feedName(id []byte) string { return n.feedNames[feed.ID(id)] }

func position(at uint64) string {
	if at == math.MaxUint64 {
		return "the end"
	}
	return fmt.Sprint(at)
}

func span(first, last uint64) string {
	if first == last {
		return fmt.Sprint("#", first)
	}
	return fmt.Sprintf("#%d to %s", first, position(last))
}

func count(n int, one, many string) string {
	if n == 1 {
		return "1 " + one
	}
	return fmt.Sprint(n, " ", many)
}

func when(condition bool, text string) string {
	if condition {
		return text
	}
	return ""
}

// join puts commas between the parts that are not empty.
func join(parts ...string) string {
	return strings.Join(slices.DeleteFunc(parts, func(part string) bool { return part == "" }), ", ")
}
