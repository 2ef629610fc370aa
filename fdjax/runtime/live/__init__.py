"""The monitor and the guard, in a control loop."""
