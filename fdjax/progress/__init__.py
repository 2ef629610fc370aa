"""Progress that can go backward (RoboFAPE): stages, labels, the estimator's loss, and its uses."""
