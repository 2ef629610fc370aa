"""The score and its threshold in NumPy, the same offline and on the robot."""
