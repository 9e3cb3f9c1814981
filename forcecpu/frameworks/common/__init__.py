"""What the patches of torch and Paddle share."""
