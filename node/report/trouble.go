package report

// A Trouble is something that needs an operator's attention.
type Trouble struct {
	// Members names those who have it, in a topology that joins the views of several nodes.
	Members []string `json:"members,omitempty"`
	// What says what is wrong, and Cure what to do about it.
	What string `json:"what"`
	Cure string `json:"cure"`
}
