"""What each rank of a real job did, in the one form that scripts, replays and imports share."""
