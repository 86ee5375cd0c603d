"""What has moved between two periods, and whether it is more than noise."""
