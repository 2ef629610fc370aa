"""The two plugins for `lerobot-rollout`: a strategy, and a guarded SO follower."""
