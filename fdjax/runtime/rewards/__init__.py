"""A bundle as LeRobot's reward model and frame scorer. LeRobot finds each part by its module's name."""
