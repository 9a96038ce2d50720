"""Training. `trainer` builds the parts, `loop` gives the order of events, and `learner` takes the step."""
