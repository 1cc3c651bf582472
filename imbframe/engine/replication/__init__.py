"""The copying of profiles from a learner to its scorers, without the transport."""
