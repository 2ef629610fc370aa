"""What is written on the robot: logs, alarm clips and thresholds."""
