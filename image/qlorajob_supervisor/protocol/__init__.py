"""What ranks, the supervisor and the operator say to each other: messages, records and the channel for them."""
