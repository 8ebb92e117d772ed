"""One iteration of a real job, in the one form that scripts, replays and imports share."""
