package api

import (
	"github.com/hedgerow-p2p/hedgerow/internal/display"
	"github.com/hedgerow-p2p/hedgerow/node/report"
)

// These names have moved to packages report and display, and go once their last users have.
type (
	Status             = report.Status
	ReplicaStatus      = report.ReplicaStatus
	SubscriptionStatus = report.SubscriptionStatus
	FeedStatus         = report.FeedStatus
	LogStatus          = report.LogStatus
	SeatStatus         = report.SeatStatus
	SealStatus         = report.SealStatus
	DurableStatus      = report.DurableStatus
	AudienceStatus     = report.AudienceStatus
	AudienceMember     = report.AudienceMember
	Allowance          = report.Allowance
	Topology           = report.Topology
	Publisher          = report.Publisher
	Seat               = report.Seat
	Diagnosis          = report.Diagnosis
	Check              = report.Check
	EventCounts        = report.EventCounts
)

const (
	ScopeNode    = report.ScopeNode
	ScopeTestnet = report.ScopeTestnet
	CheckOK      = report.CheckOK
	CheckWarning = report.CheckWarning
	CheckFailed  = report.CheckFailed
)

var (
	Merge     = report.Merge
	Printable = display.Printable
)
